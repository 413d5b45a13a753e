import { Command } from 'commander';
import type { Process } from '../../../client/index.js';
import { type BusFlags, type RequestFlags, withRequestFlags } from '../../arguments.js';
import { printJson, printTable } from '../../output.js';
import { withRequest } from '../../session.js';

export const ls = withRequestFlags(new Command('ls'))
  .alias('list')
  .description("list a VM's background processes, which wakes it")
  .argument('<vm>')
  .action(async (vm: string, flags: RequestFlags) => {
    printProcesses(
      await withRequest(flags, `Asking ${vm}`, (client, asked) => client.vm(vm).commands.list(asked)),
      flags,
    );
  });

export function printProcesses(found: Process | Process[], { json }: BusFlags): void {
  if (json) return printJson(found);
  const rows = [found]
    .flat()
    .map(({ id, pid, exit, startedAt, command }) => [
      id,
      String(pid),
      exit ? `exit ${exit.exitCode}` : 'running',
      startedAt,
      command,
    ]);
  printTable(['ID', 'PID', 'STATE', 'STARTED', 'COMMAND'], rows);
}
