// How a command gets a connected client.
import { explicitBusUrl, torporHome } from '../bus/connection/address.js';
import { isStarting, untilStarted } from '../bus/connection/starting.js';
import { connect, type RequestOptions, type Torpor } from '../client/index.js';
import type { BusFlags, RequestFlags } from './command.js';
import { note } from './output/print.js';
import { Progress } from './output/progress.js';

/** Waits for a `torpor up` that is starting, and says so. */
export async function waitForTorporUp(): Promise<void> {
  if (!(await isStarting(torporHome()))) return;
  note('"torpor up" is starting. Waiting until it is ready.');
  await untilStarted(torporHome());
}

/** Connects to the bus for as long as `use` takes. */
export async function withClient<T>({ url }: BusFlags, use: (client: Torpor) => Promise<T>): Promise<T> {
  // `connect()` would wait too, but silently, and a first start takes minutes.
  if (explicitBusUrl(url) === undefined) await waitForTorporUp();
  const client = await connect({ url });
  try {
    return await use(client);
  } finally {
    await client.close();
  }
}

/** Connects to the bus for one request, and shows `progressText` on a terminal while the request runs. */
export function withRequest<T>(
  flags: RequestFlags,
  progressText: string,
  sendRequest: (client: Torpor, options: RequestOptions) => Promise<T>,
): Promise<T> {
  return withClient(flags, (client) =>
    new Progress().during(progressText, sendRequest(client, requestOptions(flags))),
  );
}

export function requestOptions({ id, wait, traceparent }: RequestFlags): RequestOptions {
  return { id, wait, traceparent };
}
