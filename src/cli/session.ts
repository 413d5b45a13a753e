import type { Vm } from '../../schemas/values/views.js';
import { namedBusUrl, torporHome } from '../bus/connection/address.js';
import { isStarting, untilStarted } from '../bus/connection/starting.js';
import { connect, type RequestOptions, type Torpor } from '../client/index.js';
import type { BusFlags, RequestFlags } from './arguments.js';
import { note, print, printJson } from './output.js';
import { Progress } from './progress.js';

/** Waits for a `torpor up` that is starting, and says so. */
export async function untilUpIsReady(): Promise<void> {
  if (!(await isStarting(torporHome()))) return;
  note('"torpor up" is starting. Waiting until it is ready.');
  await untilStarted(torporHome());
}

export async function withClient<T>({ url }: BusFlags, use: (client: Torpor) => Promise<T>): Promise<T> {
  if (namedBusUrl(url) === undefined) await untilUpIsReady();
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
