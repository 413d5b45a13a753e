import type { PublishedResult } from '../../../../schemas/commands/table.js';
import { TorporError } from '../../../../schemas/errors.js';
import { parseStored } from '../../../../schemas/parsing/parse.js';
import { UsedId } from '../../../../schemas/records/agent.js';
import type { Cause } from '../../../../schemas/records/cause.js';
import { positionKey } from '../../../../schemas/records/position.js';
import { HEADER, type HeaderList, headerValue } from '../../../../schemas/values/headers.js';
import { StreamBudget } from '../../storage/budget.js';
import type { Stream } from '../../storage/stream.js';
import { type Content, encodeJson } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';

/** Where the responses of one kind are stored, and where the ids of their requests are. */
export interface ResponseStreams {
  kind: 'result' | 'reply';
  responses: Stream;
  ids: Stream;
}

/** `isOwn` is false if the response belongs to an earlier request with the same id. */
export type StoredResponse = Content & { isOwn: boolean };

/** A receipt names the request that was answered, by its position. It is undefined if the entry is stale. */
interface Entry {
  seq: number;
  receipt: string | undefined;
}

export const JSON_TYPE: HeaderList = [[HEADER.contentType, 'application/json']];
/** No subject's last message has this sequence, so the stream refuses a publish that expects it. */
const NO_SEQUENCE = Number.MAX_SAFE_INTEGER;

export function budgetOf({ kind, responses }: ResponseStreams, name: string): StreamBudget {
  const plural = kind === 'result' ? 'results' : 'replies';
  return new StreamBudget(responses.bus, plural, subjects[plural](name));
}

/**
 * The subject that holds one request's result or reply. The first response that is stored there is final. It can be
 * removed early to make room, so the id is also stored separately, for as long as a repeat must do no work.
 */
export class ResponseSlot {
  readonly #receipt: string;
  readonly #subject: string;
  readonly #idSubject: string;

  constructor(
    private readonly streams: ResponseStreams,
    /** The VM, snapshot or template that the request is for. */
    private readonly name: string,
    /** The request's id, position and trace. */
    private readonly cause: Cause,
  ) {
    this.#receipt = positionKey(cause.position);
    this.#subject = subjects[streams.kind](name, cause.id);
    this.#idSubject = subjects.usedId(streams.kind, name, cause.id);
  }

  /**
   * The response under this id. If an earlier request's has been removed, an `outcome_gone` error takes its place.
   * If this request was cancelled and its reply is gone, an empty `cancelled` reply does.
   */
  async read(): Promise<StoredResponse | undefined> {
    const [stored, used] = await Promise.all([this.#readResponse(), this.#readUsedId()]);
    if (stored?.receipt !== undefined) return { ...stored, isOwn: stored.receipt === this.#receipt };
    if (used?.receipt === undefined) return undefined;
    if (used.receipt !== this.#receipt) return { ...this.#goneError(used.receipt), isOwn: false };
    if (!used.isCancelled) return undefined;
    return { data: new Uint8Array(), headers: [[HEADER.error, 'cancelled']], isOwn: true };
  }

  /**
   * Stores the response, unless one exists or an earlier request used the id. It reads before it publishes, because
   * subscribers also hear a publish that the stream refuses.
   */
  async settle(data: Uint8Array, headers: HeaderList, budget?: StreamBudget): Promise<void> {
    budget ??= budgetOf(this.streams, this.name);
    const [stored, used] = await Promise.all([this.#readResponse(), this.#readUsedId(), budget.load()]);
    if (stored?.receipt !== undefined || (used?.receipt ?? this.#receipt) !== this.#receipt) return;
    if (used?.receipt === undefined) await this.#storeId(headers, used?.seq ?? 0);
    await this.#store(data, headers, budget, stored?.seq ?? 0);
  }

  /**
   * Like `settle`, after a `read` that found nothing. An id is always stored before its response, so if this call can
   * still store the id, there is no response, and it need not read again.
   */
  async settleAfterRead(data: Uint8Array, headers: HeaderList, budget: StreamBudget): Promise<void> {
    // The reply of a request with no id of its own may have to replace a stale one: see `#unlessStale`.
    const isFirst = !this.#isUnnamed && (await this.#storeId(headers, 0)) !== undefined;
    if (!isFirst) return this.settle(data, headers, budget);
    await this.#store(data, headers, budget, 0);
  }

  settleJson(body: PublishedResult): Promise<void> {
    return this.settle(encodeJson(body), JSON_TYPE);
  }

  /** Repeats an earlier request's response, if there is one. True if there is nothing left to do for this request. */
  async repeatIfSettled(): Promise<boolean> {
    const response = await this.read();
    if (response && !response.isOwn) await this.repeat(response);
    return response !== undefined;
  }

  /** Answers the sender of a repeated request: subscribers hear the response again, and the stream refuses the copy. */
  async repeat({ data, headers }: Content): Promise<void> {
    const kept = headers.filter(([name]) => !name.startsWith('Nats-'));
    await this.streams.responses.publishAfter(this.#subject, data, kept, NO_SEQUENCE);
  }

  #storeId(headers: HeaderList, expectedSeq: number): Promise<number | undefined> {
    const record: UsedId = { format: 1, receipt: this.#receipt };
    if (headerValue(headers, HEADER.error) === 'cancelled') record.isCancelled = true;
    return this.streams.ids.publishAfter(this.#idSubject, encodeJson(record), [], expectedSeq);
  }

  async #store(
    data: Uint8Array,
    headers: HeaderList,
    budget: StreamBudget,
    expectedSeq: number,
  ): Promise<void> {
    // This deletes the oldest responses. If a subscriber has yet to read them, the new one is stored over the budget.
    await budget.deleteOldestToFit(data.length);
    await budget.charge(data.length, (tallyHeaders) => {
      const all = [...this.#ownHeaders(this.#receipt), ...headers, ...tallyHeaders];
      return this.streams.responses.publishAfter(this.#subject, data, all, expectedSeq);
    });
  }

  async #readResponse(): Promise<(Entry & Content) | undefined> {
    const message = await this.streams.responses.last(this.#subject);
    if (!message) return undefined;
    const receipt = this.#unlessStale(headerValue(message.headers, HEADER.receipt) ?? '');
    return { data: message.data, headers: message.headers, seq: message.position.seq, receipt };
  }

  async #readUsedId(): Promise<(Entry & Pick<UsedId, 'isCancelled'>) | undefined> {
    const message = await this.streams.ids.last(this.#idSubject);
    if (!message) return undefined;
    const { receipt, isCancelled } = parseStored(UsedId, message.data, 'record of an id');
    return { seq: message.position.seq, receipt: this.#unlessStale(receipt), isCancelled };
  }

  /** A request with no id is named after its sequence. If the bus reuses the sequence, the old receipt is stale. */
  #unlessStale(receipt: string): string | undefined {
    const isStale =
      this.#isUnnamed && receipt !== this.#receipt && receipt.startsWith(`${this.cause.position.seq}-`);
    return isStale ? undefined : receipt;
  }

  get #isUnnamed(): boolean {
    return this.cause.id === `seq-${this.cause.position.seq}`;
  }

  #goneError(receipt: string): Content {
    const error = new TorporError(
      'outcome_gone',
      `A request with the id ${this.cause.id} was handled before, so this one did no work. Its ${this.streams.kind} has since been removed to make room. To do the work again, use a new id.`,
    ).toJSON();
    const headers = [...this.#ownHeaders(receipt), ...JSON_TYPE];
    return this.streams.kind === 'result'
      ? { data: encodeJson({ ok: false, error }), headers }
      : { data: encodeJson(error), headers: [...headers, [HEADER.error, error.code]] };
  }

  #ownHeaders(receipt: string): HeaderList {
    const { id, traceparent } = this.cause;
    const trace: HeaderList = traceparent === undefined ? [] : [[HEADER.traceparent, traceparent]];
    return [[HEADER.id, id], [HEADER.receipt, receipt], ...trace];
  }
}
