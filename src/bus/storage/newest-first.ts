// Reads a stream backwards, which JetStream cannot do: it only finds the first match at or after a sequence.
import type { Message } from '../stored.js';
import type { Stream } from './stream.js';

/** Yields the messages on `subject` that were stored before `beforeUs`. Each takes about two requests. */
export async function* newestFirst(
  stream: Stream,
  subject: string,
  beforeUs = Infinity,
): AsyncGenerator<Message> {
  /** Yields `oldest` last, after the later half of the range and then the earlier half. */
  async function* downTo(oldest: Message, lastSeq: number): AsyncGenerator<Message> {
    const middleSeq = Math.floor((oldest.position.seq + lastSeq) / 2);
    yield* between(middleSeq + 1, lastSeq);
    yield* between(oldest.position.seq + 1, middleSeq);
    yield oldest;
  }

  async function* between(firstSeq: number, lastSeq: number): AsyncGenerator<Message> {
    const oldest = firstSeq > lastSeq ? undefined : await stream.next(subject, firstSeq);
    if (oldest && oldest.position.seq <= lastSeq && oldest.position.timeUs < beforeUs)
      yield* downTo(oldest, lastSeq);
  }

  const oldest = await stream.next(subject);
  if (oldest && oldest.position.timeUs < beforeUs)
    yield* downTo(oldest, (await stream.info()).state.last_seq);
}
