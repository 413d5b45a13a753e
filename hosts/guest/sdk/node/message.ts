import { AgentError, rejectUnknownOptions, type Body, call, callJson, pathOf } from './api.js';
import { AgentActions } from './actions.js';
import { ownHeader, type Response } from './connection.js';
import { type Answer, type CallKey, type Posted, readAnswer } from './other-agents.js';

export interface Waited {
  timedOut: boolean;
  data?: unknown;
}

/** As in an event's `authtype` and `authid`. */
export interface Sender {
  type: string;
  id: string;
}

interface Timeout {
  timeout?: string | undefined;
}

/** Gives the message's controller, which is made at the first call. */
type Cancellation = () => AbortController;

const decoder = new TextDecoder();

/** A message for the agent. Its `effect()` runs once per name and message, however many attempts there are. */
export class Message extends AgentActions {
  readonly id: string;
  readonly data: Buffer;
  readonly #head: string;
  readonly #cancellation: Cancellation;
  readonly #askForNext: () => void;
  #headers: Record<string, string | undefined> | undefined;

  constructor({ head, body }: Response, cancellation: Cancellation, askForNext: () => void) {
    const id = ownHeader(head, 'Torpor-Id') ?? '';
    super(id);
    this.id = id;
    this.data = body;
    this.#head = head;
    this.#cancellation = cancellation;
    this.#askForNext = askForNext;
  }

  /** The message's headers, with their names in lower case. They are parsed when they are first needed. */
  get headers(): Record<string, string | undefined> {
    return (this.#headers ??= parseHeaders(this.#head));
  }

  /** The number of this attempt, starting at 1. */
  get attempt(): number {
    return Number(ownHeader(this.#head, 'Torpor-Attempt'));
  }

  /** Whether the message was answered before the VM was lost, and comes again to rebuild the agent's state. */
  get isReplay(): boolean {
    return ownHeader(this.#head, 'Torpor-Replay') !== undefined;
  }

  /** The key of the timer that sent the message, if a timer did. */
  get timer(): string | undefined {
    return this.headers['torpor-timer'];
  }

  /** Who sent the message, as far as Torpor can prove it, such as `{ type: 'vm', id: 'planner' }`. */
  get sender(): Sender {
    const [type = 'unknown', id = 'nats'] = ownHeader(this.#head, 'Torpor-Sender')?.split(' ') ?? [];
    return { type, id };
  }

  /** Aborted when the message is cancelled or has timed out. */
  get signal(): AbortSignal {
    return this.#cancellation().signal;
  }

  text(): string {
    return decoder.decode(this.data);
  }

  json(): unknown {
    return JSON.parse(this.text());
  }

  /** Streams part of the answer. */
  async chunk(body: Body): Promise<void> {
    await call('POST', pathOf('chunk', this.id), { body });
  }

  /**
   * Returns when a client sends this VM a signal with `key`, or at the time-out. The VM may sleep meanwhile.
   * With `aside`, the agent takes later messages meanwhile.
   */
  async wait(key: string, { timeout, aside, ...rest }: Timeout & { aside?: boolean } = {}): Promise<Waited> {
    rejectUnknownOptions('wait', rest);
    if (aside) this.#askForNext();
    const query = { key, timeout, aside: aside ? 'true' : undefined };
    return callJson('POST', pathOf('wait', this.id), { query });
  }

  /**
   * Sends a message to another agent, and returns its answer. The VM may sleep meanwhile.
   * It throws a `CallError` if that message fails, and the code `timeout` if the time is up first.
   */
  async ask(vm: string, body?: Body, { timeout, key, ...rest }: Timeout & CallKey = {}): Promise<Answer> {
    rejectUnknownOptions('ask', rest);
    const query = { key, asks: 'true' };
    const posted = await callJson<Posted>('POST', pathOf('inbox', vm), { query, body, id: this.id });
    if (await this.#timesOut([posted], { timeout })) throw late();
    return readAnswer(posted);
  }

  /** Waits until every one of these messages has ended, and returns their answers in order. It throws as `ask` does. */
  async answers(posts: Posted[], options: Timeout = {}): Promise<Answer[]> {
    if (await this.#timesOut(posts, options)) throw late();
    const answers: Answer[] = [];
    for (const posted of posts) answers.push(await readAnswer(posted));
    return answers;
  }

  /** Like `answers`, but gives each answer or error as `Promise.allSettled` does. */
  async settledAnswers(posts: Posted[], options: Timeout = {}): Promise<PromiseSettledResult<Answer>[]> {
    await this.#timesOut(posts, options);
    const results: PromiseSettledResult<Answer>[] = [];
    for (const posted of posts) results.push(...(await Promise.allSettled([readAnswer(posted)])));
    return results;
  }

  /** In a replay, returns the reply that was given the first time. */
  standingReply(): Promise<Buffer> {
    return call('GET', pathOf('reply', this.id));
  }

  /** A resent dead letter has a new id. Its effects are named by its first id, so that they are not repeated. */
  protected override effectKey(name: string): string {
    return `${this.headers['torpor-original-id'] ?? this.id}/${name}`;
  }

  async #timesOut(posts: Posted[], { timeout, ...rest }: Timeout): Promise<boolean> {
    rejectUnknownOptions('answers', rest);
    const options = { query: { timeout }, body: posts, id: this.id };
    return (await callJson<Waited>('POST', '/answers', options)).timedOut;
  }
}

function late(): AgentError {
  return new AgentError('timeout', 'Not every answer came in time. The other agents may still be at work.');
}

/** The values' bytes are UTF-8. */
function parseHeaders(head: string): Record<string, string> {
  const headers = new Map<string, string>();
  for (const line of Buffer.from(head, 'latin1').toString().split('\r\n').slice(1, -1)) {
    const colon = line.indexOf(':');
    const [name, value] = [line.slice(0, colon).toLowerCase(), line.slice(colon + 1).trim()];
    headers.set(name, headers.has(name) ? `${headers.get(name) ?? ''}, ${value}` : value);
  }
  return Object.fromEntries(headers);
}
