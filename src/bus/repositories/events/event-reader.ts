// Reads the stream of events through a temporary consumer, and opens another wherever a delivery may have been missed.
import { setTimeout } from 'node:timers/promises';
import { type Consumer, type ConsumerMessages, DeliverPolicy, type JsMsg } from '@nats-io/jetstream';
import { hasCode, messageOf, TorporError } from '../../../../schemas/errors.js';
import { asDenial } from '../../connection/refusals.js';
import type { Stream } from '../../storage/stream.js';

const BATCH = 500;
const SHORTEST_PULL_MS = 1000;
const LONGEST_PULL_MS = 5000;
const INACTIVE_MS = 30_000;
const RETRY_MS = 250;
/** A read gives up after this many failures in a row. A reader that follows waits out any outage. */
const MAX_FAILURES = 20;
const WAS_RESET =
  'The stream of events was reset, or has lost its last messages. Read it again from its start.';

/** The sequences of the oldest message that the bus still has, and of the newest that it ever had. */
export interface StreamSpan {
  firstSeq: number;
  lastSeq: number;
}

interface ReadOptions {
  firstSeq: number;
  /** The first sequence that is not wanted. */
  endSeq: number;
  /** Until this wall-clock time new messages are waited for. Afterwards, the read ends with what is stored. */
  followUntilMs: number;
  signal: AbortSignal | undefined;
  onStream: ((span: StreamSpan) => void) | undefined;
}

/** Pulls one batch at a time. The NATS client's own ordered consumer would keep pulling, however slow its reader is. */
export async function* readStream(
  stream: Stream,
  subject: string,
  options: ReadOptions,
): AsyncGenerator<JsMsg> {
  const { bus } = stream;
  const { firstSeq, endSeq, followUntilMs, signal, onStream } = options;
  const isStopped = (): boolean => bus.closed.aborted || signal?.aborted === true;
  let readSeq = 0;
  let stopSeq = endSeq;
  let failures = 0;
  let hasBegun = false;
  while (!isStopped()) {
    const isFollowing = Date.now() < followUntilMs;
    const seq = Math.max(firstSeq, readSeq + 1);
    let consumer: Consumer | undefined;
    try {
      const { state } = await bus.call(() => bus.jsm.streams.info(stream.name), signal);
      if (!isFollowing) stopSeq = Math.min(stopSeq, state.last_seq + 1);
      onStream?.({ firstSeq: state.first_seq, lastSeq: state.last_seq });
      if (state.last_seq < readSeq) throw new TorporError('conflict', WAS_RESET);
      const first = isFollowing ? seq : (await stream.next(subject, seq))?.position.seq;
      if (first === undefined || first >= stopSeq) return;
      consumer = (await open(stream, subject, first)).consumer;
      hasBegun = true;
      for await (const message of pull(stream, consumer, options)) {
        if (message.seq >= stopSeq) return;
        // A consumer that is to start beyond the end of its stream starts at the end.
        if (message.seq >= seq) yield message;
        readSeq = message.seq;
        failures = 0;
        if (readSeq + 1 >= stopSeq) return;
        // The server's count of what is left can be too low, so the stream is asked for a next message too.
        const seemsDone = message.info.pending === 0 && Date.now() >= followUntilMs;
        if (seemsDone && !(await stream.next(subject, readSeq + 1))) return;
      }
    } catch (error) {
      if (isStopped()) return;
      const isTransient =
        error instanceof PullError || (hasBegun && hasCode(error, 'bus_unavailable', 'no_host'));
      if (!isTransient || (!isFollowing && (!(error instanceof PullError) || ++failures > MAX_FAILURES)))
        throw error;
      await setTimeout(RETRY_MS);
    } finally {
      // The delete is not awaited, because the bus may be away. The server then drops the idle consumer by itself.
      consumer?.delete().catch(() => false);
    }
  }
}

class PullError extends TorporError {
  constructor(cause: unknown) {
    const message = `Reading from the bus broke off (${messageOf(cause)}). Check that nats-server is running.`;
    super('bus_unavailable', message, { cause });
  }
}

/** About how many messages there are from `seq` on. A new consumer tells this without reading them. */
export async function countFrom(stream: Stream, subject: string, seq: number): Promise<number> {
  const { consumer, pending } = await open(stream, subject, seq);
  consumer.delete().catch(() => false);
  return pending;
}

function open(stream: Stream, subject: string, seq: number): ReturnType<Stream['openTemporaryConsumer']> {
  const config = { filter_subject: subject, deliver_policy: DeliverPolicy.StartSequence, opt_start_seq: seq };
  return stream.openTemporaryConsumer('reader', INACTIVE_MS, config);
}

/** Ends when a delivery may have been missed, or none comes and there is no more time to wait. */
async function* pull({ bus }: Stream, consumer: Consumer, options: ReadOptions): AsyncGenerator<JsMsg> {
  const { followUntilMs, signal } = options;
  let batch: ConsumerMessages | undefined;
  let wasInterrupted = false;
  const isEnded = (): boolean => wasInterrupted || signal?.aborted === true;
  const end = (): void => {
    wasInterrupted = true;
    batch?.stop();
  };
  for (const source of [signal, bus.closed]) source?.addEventListener('abort', end);
  bus.on('reconnect', end);
  try {
    for (let count = 0; !isEnded();) {
      const before = count;
      const expires = Math.min(Math.max(followUntilMs - Date.now(), SHORTEST_PULL_MS), LONGEST_PULL_MS);
      batch = await consumer.fetch({ max_messages: BATCH, expires });
      if (isEnded()) return;
      for await (const message of batch) {
        // A gap in the consumer's numbering means that a delivery was lost.
        if (isEnded() || message.info.deliverySequence !== ++count) return;
        yield message;
      }
      if (isEnded() || count > before) continue;
      if (Date.now() >= followUntilMs || (await consumer.info()).delivered.consumer_seq !== count) return;
    }
  } catch (error) {
    throw asDenial(error) ?? new PullError(error);
  } finally {
    for (const source of [signal, bus.closed]) source?.removeEventListener('abort', end);
    bus.off('reconnect', end);
    batch?.stop();
  }
}
