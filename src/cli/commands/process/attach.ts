import { Command } from 'commander';
import { type BusFlags, integer, withUrl } from '../../arguments.js';
import { interruption } from '../../interrupt.js';
import { note } from '../../output.js';
import { exitAs, toOwnOutput } from '../../passing-on.js';
import { withClient } from '../../session.js';

export const attach = withUrl(new Command('attach'))
  .description(
    "print a background process's output until it ends, and exit with its code; Ctrl-C leaves it running",
  )
  .argument('<vm>')
  .argument('<id>')
  .option(
    '--from <offset>',
    'go on from this byte (default: the oldest that is kept)',
    integer(0, Number.MAX_SAFE_INTEGER),
  )
  .option('-i, --stdin', 'pass on stdin, and its end')
  .action(
    (vm: string, id: string, { from, stdin, ...flags }: BusFlags & { from?: number; stdin?: boolean }) =>
      exitAs(() =>
        withClient(flags, (client) => {
          const signal = interruption();
          const attached = client.vm(vm).commands.connect(id, {
            from,
            signal,
            stdin: stdin ? process.stdin : undefined,
            onData: toOwnOutput,
          });
          return attached.wait().finally(() => {
            if (signal.aborted)
              note(`${id} goes on. To continue from here, add --from ${attached.offset ?? 0}`);
          });
        }),
      ),
  );
