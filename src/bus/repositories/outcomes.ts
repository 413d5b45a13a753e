// OLD-API
// A request's result or reply. Each has a subject of its own, and the first one stored there stands. An outcome can be
// removed early to make room, so its id is also kept apart, for the whole time in which a repeat must do no work.
import { UsedId } from '../../../schemas/records/agent.js';
import { TorporError } from '../../../schemas/errors.js';
import { HEADER, type HeaderList, headerValue } from '../../../schemas/values/headers.js';
import { parseStored } from '../../../schemas/parsing/parse.js';
import { positionKey } from '../../../schemas/records/position.js';
import type { Cause } from '../../../schemas/records/vm.js';
import type { Result } from '../../../schemas/commands/results.js';
import type { Bus } from '../bus.js';
import { encodeJson, lastMessage, type Message, publishAfter } from '../storage/messages.js';
import { Share } from '../storage/share.js';
import { STREAM } from '../streams/definitions.js';
import { subjects } from '../streams/subjects.js';

type Kind = 'result' | 'reply';
type Content = Pick<Message, 'data' | 'headers'>;

const STREAM_OF = { result: 'results', reply: 'replies' } as const;
const JSON_TYPE: HeaderList = [[HEADER.contentType, 'application/json']];
/** No subject's last message has this sequence, so the stream refuses a publish that expects it. */
const NO_SEQUENCE = Number.MAX_SAFE_INTEGER;

export function shareOfOutcomes(bus: Bus, kind: Kind, name: string): Share {
  return new Share(bus, STREAM_OF[kind], kind === 'result' ? subjects.results(name) : subjects.replies(name));
}

export class Outcome {
  readonly #receipt: string;
  readonly #subject: string;
  readonly #idSubject: string;

  constructor(
    private readonly bus: Bus,
    private readonly kind: Kind,
    private readonly name: string,
    private readonly cause: Cause,
  ) {
    this.#receipt = positionKey(cause.position);
    this.#subject = subjects[kind](name, cause.id);
    this.#idSubject = subjects.usedId(kind, name, cause.id);
  }

  /**
   * What stands, and whether it came from this very request or from an earlier one with its id. If an earlier one's
   * has been removed, an error stands in its place.
   */
  async standing(): Promise<(Content & { isOwn: boolean }) | undefined> {
    const [stored, used] = await Promise.all([this.#stored(), this.#usedId()]);
    if (stored?.receipt !== undefined) return { ...stored, isOwn: stored.receipt === this.#receipt };
    if (used?.receipt === undefined) return undefined;
    if (used.receipt === this.#receipt)
      return used.isCancelled
        ? { data: new Uint8Array(), headers: [[HEADER.error, 'cancelled']], isOwn: true }
        : undefined;
    return { ...this.#gone(used.receipt), isOwn: false };
  }

  /** Does nothing if an outcome stands. It looks first, because subscribers also hear a publish that the stream refuses. */
  async settle(
    data: Uint8Array,
    headers: HeaderList,
    share = shareOfOutcomes(this.bus, this.kind, this.name),
  ): Promise<void> {
    const [stored, used] = await Promise.all([this.#stored(), this.#usedId(), share.load()]);
    if (stored?.receipt !== undefined || (used?.receipt ?? this.#receipt) !== this.#receipt) return;
    if (used?.receipt === undefined) {
      const record: UsedId = { format: 1, receipt: this.#receipt };
      if (headerValue(headers, HEADER.error) === 'cancelled') record.isCancelled = true;
      await publishAfter(this.bus, this.#idSubject, encodeJson(record), [], used?.seq ?? 0);
    }
    await share.makeRoom(data.length);
    await share.charge(data.length, (tally) => {
      const all = [...this.#ownHeaders(this.#receipt), ...headers, ...tally];
      return publishAfter(this.bus, this.#subject, data, all, stored?.seq ?? 0);
    });
  }

  settleJson(body: Result): Promise<void> {
    return this.settle(encodeJson(body), JSON_TYPE);
  }

  /** True if there is nothing left to do for this request. */
  async repeatIfSettled(): Promise<boolean> {
    const standing = await this.standing();
    if (standing && !standing.isOwn) await this.repeat(standing);
    return standing !== undefined;
  }

  /** For the sender of a repeat: subscribers hear the outcome again, and the stream refuses the copy. */
  async repeat({ data, headers }: Content): Promise<void> {
    const kept = headers.filter(([name]) => !name.startsWith('Nats-'));
    await publishAfter(this.bus, this.#subject, data, kept, NO_SEQUENCE);
  }

  async #stored(): Promise<(Content & { seq: number; receipt: string | undefined }) | undefined> {
    const message = await lastMessage(this.bus, STREAM[STREAM_OF[this.kind]], this.#subject);
    if (!message) return undefined;
    const receipt = this.#unlessStale(headerValue(message.headers, HEADER.receipt) ?? '');
    return { data: message.data, headers: message.headers, seq: message.position.seq, receipt };
  }

  async #usedId(): Promise<
    ({ seq: number; receipt: string | undefined } & Pick<UsedId, 'isCancelled'>) | undefined
  > {
    const message = await lastMessage(this.bus, STREAM.ids, this.#idSubject);
    if (!message) return undefined;
    const { receipt, isCancelled } = parseStored(UsedId, message.data, 'record of an id');
    return { seq: message.position.seq, receipt: this.#unlessStale(receipt), isCancelled };
  }

  /** An id made from a sequence that the bus has reused does not name the request that had it first. */
  #unlessStale(receipt: string): string | undefined {
    const { id, position } = this.cause;
    const isStale =
      id === `seq-${position.seq}` && receipt !== this.#receipt && receipt.startsWith(`${position.seq}-`);
    return isStale ? undefined : receipt;
  }

  #gone(receipt: string): Content {
    const error = new TorporError(
      'outcome_gone',
      `A request with the id ${this.cause.id} was handled before, so this one did no work. Its ${this.kind} has since been removed to make room. To do the work again, use a new id.`,
    ).toJSON();
    const headers = [...this.#ownHeaders(receipt), ...JSON_TYPE];
    return this.kind === 'result'
      ? { data: encodeJson({ ok: false, error }), headers }
      : { data: encodeJson(error), headers: [...headers, [HEADER.error, error.code]] };
  }

  #ownHeaders(receipt: string): HeaderList {
    const { id, traceparent } = this.cause;
    const headers: HeaderList = [
      [HEADER.id, id],
      [HEADER.receipt, receipt],
    ];
    if (traceparent !== undefined) headers.push([HEADER.traceparent, traceparent]);
    return headers;
  }
}
