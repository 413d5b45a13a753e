// OLD-API
import { after } from '../../schemas/values/duration.js';
import { hasCode, type TorporError } from '../../schemas/errors.js';
import type { HeaderList } from '../../schemas/values/headers.js';
import type { Bus } from './bus.js';
import { fromHeaders, lastMessage, type Message } from './storage/messages.js';
import { submit } from './storage/submit.js';
import { asDenial } from './connection/refusals.js';
import { PREFIX } from './streams/subjects.js';

/** An outcome that was published during an outage is heard by nobody, so the stream is asked too. */
const POLL_MS = 1000;

export { submit } from './storage/submit.js'; // SHIM
export type { Content as Heard } from './stored.js'; // SHIM

/** A delete frees room, so it must not need any: if the bus is full, it goes to a stream that takes only deletes. */
export async function submitCommand(
  bus: Bus,
  subject: string,
  data: Uint8Array,
  headers: HeaderList,
  signal?: AbortSignal,
): Promise<void> {
  await submit(bus, subject, data, headers, signal).catch((error: unknown) => {
    if (!hasCode(error, 'queue_full') || !subject.endsWith('.delete')) throw error;
    return submit(bus, PREFIX.urgent + subject, data, headers, signal);
  });
}

interface Expectation {
  stream: string;
  subject: string;
  timeoutMs: number;
  signal?: AbortSignal | undefined;
}

type Heard = Pick<Message, 'headers' | 'data'>;

/** Listens for an outcome, and then calls `send`. Undefined if none came in time. */
export async function awaitOutcome(
  bus: Bus,
  expectation: Expectation,
  send: () => Promise<void>,
): Promise<Heard | undefined> {
  const { stream, subject, timeoutMs } = expectation;
  const signals = [bus.closed, ...(expectation.signal ? [expectation.signal] : [])];
  for (const signal of signals) signal.throwIfAborted();
  const cleanups: (() => void)[] = [];
  let finish!: (heard?: Heard) => void;
  let denial: TorporError | undefined;
  const finished = new Promise<Heard | undefined>((resolve) => (finish = resolve));
  try {
    const subscription = bus.nc.subscribe(subject, {
      callback: (error, message) => {
        denial = asDenial(error);
        if (denial) finish();
        else if (!error) finish({ headers: fromHeaders(() => message.headers), data: message.data });
      },
    });
    cleanups.push(() => {
      subscription.unsubscribe();
    });
    const abort = (): void => {
      finish();
    };
    for (const signal of signals) {
      signal.addEventListener('abort', abort);
      cleanups.push(() => {
        signal.removeEventListener('abort', abort);
      });
    }
    await send();
    const look = (): void => {
      // A failed look is followed by the next.
      lastMessage(bus, stream, subject).then(
        (stored) => {
          if (stored) finish(stored);
        },
        () => undefined,
      );
    };
    const poll = setInterval(look, POLL_MS);
    cleanups.push(after(timeoutMs, abort), () => {
      clearInterval(poll);
    });
    const heard = await finished;
    if (denial) throw denial;
    if (!heard) for (const signal of signals) signal.throwIfAborted();
    return heard;
  } finally {
    for (const cleanup of cleanups) cleanup();
  }
}
