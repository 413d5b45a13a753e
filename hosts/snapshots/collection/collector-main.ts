// The entry point of the child process that runs one garbage collection for a host.
import { getOneMessage, sendMessage } from 'execa';
import { toTorporError } from '../../../schemas/errors.js';
import { collect } from './collect.js';
import { CollectorRequest, type CollectorResponse, STOP_LIMIT_MS } from './collector-protocol.js';
import { withBusAndStore } from './with-bus-and-store.js';

const stopping = new AbortController();
const stop = (): void => {
  stopping.abort();
  setTimeout(() => process.exit(1), STOP_LIMIT_MS).unref();
};
// The IPC channel disconnects however the host exits, even if it is killed.
for (const event of ['disconnect', 'SIGINT', 'SIGTERM']) process.once(event, stop);

const response = await withBusAndStore(CollectorRequest.parse(await getOneMessage()), (bus, store) =>
  collect(bus, store, { signal: stopping.signal }),
).then(
  (report): CollectorResponse => ({ report }),
  (error: unknown): CollectorResponse => ({ error: toTorporError(error).toJSON() }),
);
if (process.connected) await sendMessage(response);
process.exit(0);
