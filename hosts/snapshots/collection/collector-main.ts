// The process that runs one collection for a host.
import { getOneMessage, sendMessage } from 'execa';
import { toTorporError } from '../../../schemas/errors.js';
import { collect } from './collect.js';
import { Order, type Outcome, STOP_LIMIT_MS } from './collector-protocol.js';
import { withBusAndStore } from './session.js';

const stopping = new AbortController();
const stop = (): void => {
  stopping.abort();
  setTimeout(() => process.exit(1), STOP_LIMIT_MS).unref();
};
// The channel closes however the host ends.
for (const event of ['disconnect', 'SIGINT', 'SIGTERM']) process.once(event, stop);

const outcome = await withBusAndStore(Order.parse(await getOneMessage()), (bus, store) =>
  collect(bus, store, { signal: stopping.signal }),
).then(
  (report): Outcome => ({ report }),
  (error: unknown): Outcome => ({ error: toTorporError(error).toJSON() }),
);
if (process.connected) await sendMessage(outcome);
process.exit(0);
