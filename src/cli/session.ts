import type { Vm } from '../../schemas/views.js';
import { connect, type RequestOptions, type Torpor } from '../client/index.js';
import type { BusFlags, RequestFlags } from './arguments.js';
import { print, printJson } from './output.js';
import { Progress } from './progress.js';

export async function withClient<T>({ url }: BusFlags, use: (client: Torpor) => Promise<T>): Promise<T> {
  const client = await connect({ url });
  try {
    return await use(client);
  } finally {
    await client.close();
  }
}

/** Makes one request, and shows `doing` on a terminal for as long as it takes. */
export function withRequest<T>(
  flags: RequestFlags,
  doing: string,
  make: (client: Torpor, options: RequestOptions) => Promise<T>,
): Promise<T> {
  return withClient(flags, (client) =>
    new Progress().during(
      doing,
      make(client, { id: flags.id, wait: flags.wait, traceparent: flags.traceparent }),
    ),
  );
}

export function printState(vm: Vm, { json }: BusFlags): void {
  const generation = vm.state === 'running' && vm.generation ? ` (generation ${vm.generation.counter})` : '';
  if (json) printJson(vm);
  else print(`${vm.name} is ${vm.state}${generation}${vm.unplaced ? `. ${vm.unplaced.message}` : ''}`);
}
