import { once } from 'node:events';
import { Command, InvalidArgumentError } from 'commander';
import { unknownVm } from '../../../../bus/status.js';
import { type BusFlags, integer, withBusFlags } from '../../../arguments.js';
import { interruption } from '../../../interrupt.js';
import { note, print, printJson } from '../../../output.js';
import { withClient } from '../../../session.js';

function readPorts(text: string): { local: number; guest: number } {
  const [local = '', guest = local, extra] = text.split(':');
  if (extra !== undefined) throw new InvalidArgumentError('Write it as PORT or LOCAL:PORT.');
  return { local: integer(0, 65_535)(local || '0'), guest: integer(1, 65_535)(guest) };
}

export const forward = withBusFlags(new Command('forward'))
  .description('join a local port to a port in a VM, until Ctrl-C; a connection wakes the VM')
  .argument('<name>')
  .argument('<[local:]port>', 'a local port of 0 is any free one', readPorts)
  .option('--address <address>', 'where to listen (default: 127.0.0.1)')
  .action(
    (name: string, { local, guest }: ReturnType<typeof readPorts>, flags: BusFlags & { address?: string }) =>
      withClient(flags, async (client) => {
        if ((await client.get(name)).state === 'deleted') throw unknownVm(name);
        const stopped = once(interruption(), 'abort');
        const onError = (error: Error): void => note(`torpor: ${error.message}`);
        const open = await client
          .vm(name)
          .forward(guest, { localPort: local, localAddress: flags.address, onError });
        if (flags.json) printJson({ address: open.address, port: open.port }, { oneLine: true });
        else print(`${open.address}:${open.port} leads to port ${guest} of ${name}. Ctrl-C ends that.`);
        await stopped;
        await open.close();
      }),
  );
