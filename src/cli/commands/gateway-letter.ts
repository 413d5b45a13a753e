import { Command } from 'commander';
import { type BusFlags, withBusFlags } from '../arguments.js';
import { note, print, printJson, printTable } from '../output.js';
import { withClient } from '../session.js';

const ofOne = (name: string): Command =>
  withBusFlags(new Command(name)).argument('<vm>').argument('<letter>');

const ls = withBusFlags(new Command('ls'))
  .alias('list')
  .description('list them, oldest first')
  .argument('[vm]', "only this VM's")
  .action(async (name: string | undefined, flags: BusFlags) => {
    const letters = await withClient(flags, (client) => client.outboundLetters.list(name));
    if (flags.json) printJson(letters);
    else
      printTable(
        ['VM', 'LETTER', 'TARGET', 'TYPE', 'SENT', 'REASON'],
        letters.map(({ vm, letter, target, type, sentAt, reason }) => [
          vm,
          letter,
          target,
          type,
          sentAt,
          reason,
        ]),
      );
  });

const show = ofOne('show')
  .alias('get')
  .description('print one: why it failed to stderr, and its CloudEvent to stdout')
  .action(async (vm: string, letter: string, flags: BusFlags) => {
    const found = await withClient(flags, (client) => client.outboundLetters.read(vm, letter));
    if (!flags.json) note(`The target ${found.target} failed ${found.attempts} attempts: ${found.reason}`);
    printJson(flags.json ? found : found.event);
  });

const resend = ofOne('resend')
  .description('have a running gateway try one again; it is deleted if the target takes it')
  .action(async (vm: string, letter: string, flags: BusFlags) => {
    await withClient(flags, (client) => client.outboundLetters.resend(vm, letter));
    if (flags.json) printJson({ letter });
    else print(`${letter} is delivered`);
  });

const rm = ofOne('rm')
  .alias('delete')
  .description('delete one')
  .action(async (vm: string, letter: string, flags: BusFlags) => {
    await withClient(flags, (client) => client.outboundLetters.delete(vm, letter));
    if (flags.json) printJson({ letter });
    else print(`${letter} is deleted`);
  });

export const gatewayLetter = new Command('letter').description(
  'list, read, resend and delete the outbound deliveries that were given up on',
);
for (const command of [ls, show, resend, rm]) gatewayLetter.addCommand(command);
for (const command of [gatewayLetter, ...gatewayLetter.commands])
  command.exitOverride().showHelpAfterError('Add --help to see how it is used.');
