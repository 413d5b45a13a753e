import { Command } from 'commander';
import { type BusFlags, withBusFlags } from '../../arguments.js';
import { interruption } from '../../interrupt.js';
import { printJson, writeText } from '../../output.js';
import { withClient } from '../../session.js';

export const logs = withBusFlags(new Command('logs'))
  .description("print the agent's output, without waking the VM")
  .argument('<name>')
  .option('-f, --follow', 'go on printing new output')
  .action((name: string, flags: BusFlags & { follow?: boolean }) =>
    withClient(flags, async (client) => {
      for await (const piece of client.logs(name, { follow: flags.follow, signal: interruption() })) {
        if (flags.json) printJson(piece, { oneLine: true });
        else writeText(process.stdout, piece.text);
      }
    }),
  );
