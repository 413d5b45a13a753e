import { rejectUnknownOptions, type Body, call, callJson, pathOf } from './api.js';
import { AgentActions } from './actions.js';
import type { Response } from './connection.js';

export interface Waited {
  timedOut: boolean;
  data?: unknown;
}

const decoder = new TextDecoder();

/** A message for the agent. Its `effect()` runs once per name and message, however many attempts there are. */
export class Message extends AgentActions {
  readonly id: string;
  /** The number of this attempt, starting at 1. */
  readonly attempt: number;
  /** Whether the message was answered before the VM was lost, and comes again to rebuild the agent's state. */
  readonly isReplay: boolean;
  /** The key of the timer that sent the message, if a timer did. */
  readonly timer: string | undefined;
  /** The message's headers, with their names in lower case. */
  readonly headers: Record<string, string | undefined>;
  readonly data: Buffer;
  /** Aborted when the message is cancelled or has timed out. */
  readonly signal: AbortSignal;

  constructor({ headers, body }: Response, signal: AbortSignal) {
    const id = headers['torpor-id'] ?? '';
    // A resent dead letter has a new id. Its effects are named by its first id, so that they are not repeated.
    super(id, `${headers['torpor-original-id'] ?? id}/`);
    this.id = id;
    this.attempt = Number(headers['torpor-attempt']);
    this.isReplay = 'torpor-replay' in headers;
    this.timer = headers['torpor-timer'];
    this.headers = headers;
    this.data = body;
    this.signal = signal;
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
}
