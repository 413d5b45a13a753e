import { Command } from 'commander';
import { type BusFlags, withBusFlags } from '../../arguments.js';
import { bodyAsJson, note, printBody, printJson } from '../../output.js';
import { withClient } from '../../session.js';

export const show = withBusFlags(new Command('show'))
  .alias('get')
  .description('print a dead letter: its headers and error to stderr, and its bytes to stdout')
  .argument('<vm>')
  .argument('<letter>')
  .action(async (vm: string, letter: string, flags: BusFlags) => {
    const { data, ...about } = await withClient(flags, (client) => client.readLetter(vm, letter));
    if (flags.json) {
      printJson({ ...about, ...bodyAsJson(data) });
      return;
    }
    for (const [name, value] of about.headers) note(`${name}: ${value}`);
    note(`Failed after ${about.attempts} attempts: ${about.error.message} (${about.error.code})\n`);
    printBody(data);
  });
