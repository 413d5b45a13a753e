// A request's result or reply. Each has a subject of its own, and the first one stored there stands.
import { HEADER, type HeaderList, headerValue } from '../../schemas/headers.js';
import { positionKey } from '../../schemas/position.js';
import type { Cause } from '../../schemas/records.js';
import type { Result } from '../../schemas/results.js';
import type { Bus } from './bus.js';
import { encodeJson, lastMessage, type Message, publishAfter } from './messages.js';
import { STREAM } from './streams.js';
import { subjects } from './subjects.js';

export class Outcome {
  readonly #bus: Bus;
  readonly #stream: string;
  readonly #subject: string;
  readonly #cause: Cause;

  constructor(bus: Bus, kind: 'result' | 'reply', name: string, cause: Cause) {
    this.#bus = bus;
    this.#stream = kind === 'result' ? STREAM.results : STREAM.replies;
    this.#subject = subjects[kind](name, cause.id);
    this.#cause = cause;
  }

  /** What stands, and whether it came from this very request or from an earlier one with its id. */
  async standing(): Promise<(Message & { isOwn: boolean }) | undefined> {
    const message = await lastMessage(this.#bus, this.#stream, this.#subject);
    if (!message || this.#isStale(message)) return undefined;
    return {
      ...message,
      isOwn: headerValue(message.headers, HEADER.receipt) === positionKey(this.#cause.position),
    };
  }

  /** Does nothing if an outcome stands. It looks first, because subscribers also hear a publish that the stream refuses. */
  async settle(data: Uint8Array, headers: HeaderList): Promise<void> {
    const last = await lastMessage(this.#bus, this.#stream, this.#subject);
    if (last && !this.#isStale(last)) return;
    const { id, position, traceparent } = this.#cause;
    const own: HeaderList = [
      [HEADER.id, id],
      [HEADER.receipt, positionKey(position)],
    ];
    if (traceparent !== undefined) own.push([HEADER.traceparent, traceparent]);
    await publishAfter(this.#bus, this.#subject, data, [...own, ...headers], last?.position.seq ?? 0);
  }

  settleJson(body: Result): Promise<void> {
    return this.settle(encodeJson(body), [[HEADER.contentType, 'application/json']]);
  }

  /** True if there is nothing left to do for this request. */
  async repeatIfSettled(): Promise<boolean> {
    const standing = await this.standing();
    if (standing && !standing.isOwn) await this.repeat(standing);
    return standing !== undefined;
  }

  /** For the sender of a repeat: subscribers hear the outcome again, and the stream refuses the copy. */
  async repeat({ data, headers }: Message): Promise<void> {
    await publishAfter(
      this.#bus,
      this.#subject,
      data,
      headers.filter(([name]) => !name.startsWith('Nats-')),
      0,
    );
  }

  /** An id made from a sequence that the bus has reused does not name the request that had it first. */
  #isStale(outcome: Message): boolean {
    const { id, position } = this.#cause;
    const receipt = headerValue(outcome.headers, HEADER.receipt) ?? '';
    return (
      id === `seq-${position.seq}` &&
      receipt !== positionKey(position) &&
      receipt.startsWith(`${position.seq}-`)
    );
  }
}
