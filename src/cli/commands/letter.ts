// `torpor letter`: dead letters, the messages that an agent failed to answer.
import { busCommand, requestCommand } from '../command.js';
import {
  bodyAsJson,
  formatError,
  note,
  printBody,
  printJson,
  printList,
  printResult,
} from '../output/print.js';
import { withClient, withRequest } from '../with-client.js';

const ls = busCommand('ls')
  .alias('list')
  .description('list the dead letters, oldest first')
  .argument('[vm]', "only this VM's")
  .action(async (name, flags) => {
    const letters = await withClient(flags, (client) => client.listLetters(name));
    printList(flags, letters, {
      VM: (letter) => letter.vm,
      LETTER: (letter) => letter.letter,
      ID: (letter) => letter.id,
      SENT: (letter) => letter.sentAt,
      ATTEMPTS: (letter) => letter.attempts,
      ERROR: (letter) => letter.error.code,
    });
  });

const show = busCommand('show <vm> <letter>')
  .alias('get')
  .description('print a dead letter: its headers and error to stderr, and its bytes to stdout')
  .action(async (vm, letter, flags) => {
    const { data, ...details } = await withClient(flags, (client) => client.readLetter(vm, letter));
    if (flags.json) return printJson({ ...details, ...bodyAsJson(data) });
    for (const [name, value] of details.headers) note(`${name}: ${value}`);
    note(`Failed after ${details.attempts} attempts: ${formatError(details.error)}\n`);
    printBody(data);
  });

const resend = requestCommand('resend <vm> <letter>')
  .description("put a dead letter back in its VM's inbox; effects that it finished are not repeated")
  .action(async (vm, letter, flags) => {
    const message = await withRequest(flags, 'Sending it again', (client, options) =>
      client.resendLetter(vm, letter, options),
    );
    printResult(flags, { message }, `It is in the inbox of ${vm}, as ${message}`);
  });

const rm = requestCommand('rm <vm> <letter>')
  .alias('delete')
  .description('delete a dead letter')
  .action(async (vm, letter, flags) => {
    await withRequest(flags, 'Deleting it', (client, options) => client.deleteLetter(vm, letter, options));
    printResult(flags, { letter }, `${letter} is deleted`);
  });

export const letterCommands = [ls, show, resend, rm];
