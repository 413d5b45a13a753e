import { rejectUnknownOptions, type Body, call, callJson, pathOf } from './api.js';
import { AgentActions } from './actions.js';
import { ownHeader, type Response } from './connection.js';

export interface Waited {
  timedOut: boolean;
  data?: unknown;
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
  #headers: Record<string, string | undefined> | undefined;

  constructor({ head, body }: Response, cancellation: Cancellation) {
    const id = ownHeader(head, 'Torpor-Id') ?? '';
    super(id);
    this.id = id;
    this.data = body;
    this.#head = head;
    this.#cancellation = cancellation;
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

  /** Returns when a client sends this VM a signal with `key`, or at the time-out. The VM may sleep meanwhile. */
  async wait(key: string, { timeout, ...rest }: { timeout?: string } = {}): Promise<Waited> {
    rejectUnknownOptions('wait', rest);
    return callJson('POST', pathOf('wait', this.id), { query: { key, timeout } });
  }

  /** In a replay, returns the reply that was given the first time. */
  standingReply(): Promise<Buffer> {
    return call('GET', pathOf('reply', this.id));
  }

  /** A resent dead letter has a new id. Its effects are named by its first id, so that they are not repeated. */
  protected override effectKey(name: string): string {
    return `${this.headers['torpor-original-id'] ?? this.id}/${name}`;
  }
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
