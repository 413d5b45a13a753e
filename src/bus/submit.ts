// The sender's side of a stored request.
import { randomUUID } from 'node:crypto';
import { errors } from '@nats-io/transport-node';
import { after } from '../../schemas/values/duration.js';
import { hasCode, messageOf, TorporError } from '../../schemas/errors.js';
import type { HeaderList } from '../../schemas/values/headers.js';
import { LIMITS } from '../../schemas/limits.js';
import { type Bus, isJetStreamError, isStreamFull } from './bus.js';
import { fromHeaders, lastMessage, type Message, toHeaders } from './storage/messages.js';
import { asDenial } from './connection/refusals.js';
import { PREFIX } from './streams/subjects.js';

/** An outcome that was published during an outage is heard by nobody, so the stream is asked too. */
const POLL_MS = 1000;

/** Returns once the bus has stored it. */
export async function submit(
  bus: Bus,
  subject: string,
  data: Uint8Array,
  headers: HeaderList,
  signal?: AbortSignal,
): Promise<void> {
  // The same id on each try, so that a lost receipt does not store it twice.
  const options = { msgID: randomUUID(), headers: toValidHeaders(headers) };
  try {
    await bus.call(
      () =>
        bus.js.publish(subject, data, options).catch((error: unknown) => {
          // In here, as a host's call would otherwise wait for room.
          if (!isStreamFull(error)) throw error;
          throw new TorporError(
            'queue_full',
            `The bus refused ${subject} (${error.message}). Try again when the backlog has shrunk.`,
          );
        }),
      signal,
    );
  } catch (error) {
    if (
      isJetStreamError(error, 'messageTooLarge') ||
      (error instanceof errors.InvalidArgumentError && data.length > 0)
    ) {
      const limit = `${LIMITS.messageBytes} bytes with its headers`;
      throw new TorporError(
        'too_large',
        `The body has ${data.length} bytes, and the limit is ${limit}. Send a reference instead.`,
      );
    }
    throw error;
  }
}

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

export type Heard = Pick<Message, 'headers' | 'data'>;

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

function toValidHeaders(headers: HeaderList): ReturnType<typeof toHeaders> {
  try {
    return toHeaders(headers);
  } catch (error) {
    throw new TorporError('invalid_request', `Invalid header: ${messageOf(error)}.`, { cause: error });
  }
}
