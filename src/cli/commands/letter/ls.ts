import { Command } from 'commander';
import { type BusFlags, withBusFlags } from '../../arguments.js';
import { printJson, printTable } from '../../output.js';
import { withClient } from '../../session.js';

export const ls = withBusFlags(new Command('ls'))
  .alias('list')
  .description('list the dead letters, oldest first')
  .argument('[vm]', "only this VM's")
  .action(async (name: string | undefined, flags: BusFlags) => {
    const letters = await withClient(flags, (client) => client.listLetters(name));
    if (flags.json) printJson(letters);
    else
      printTable(
        ['VM', 'LETTER', 'ID', 'SENT', 'ATTEMPTS', 'ERROR'],
        letters.map(({ vm, letter, id, sentAt, attempts, error }) => [
          vm,
          letter,
          id,
          sentAt,
          String(attempts),
          error.code,
        ]),
      );
  });
