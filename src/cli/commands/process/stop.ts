import { Command } from 'commander';
import { DEFAULT_STOP_GRACE } from '../../../../schemas/commands/table.js';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { withRequest } from '../../session.js';
import { printProcesses } from './ls.js';

export const stop = withRequestFlags(new Command('stop'))
  .description('end a background process and all that it started')
  .argument('<vm>')
  .argument('<id>')
  .option('--grace <duration>', `from SIGTERM until the kill (default: ${DEFAULT_STOP_GRACE})`)
  .action(async (vm: string, id: string, flags: RequestFlags & { grace?: string }) => {
    printProcesses(
      await withRequest(flags, `Stopping ${id}`, (client, asked) =>
        client.vm(vm).commands.stop(id, { ...asked, grace: flags.grace }),
      ),
      flags,
    );
  });
