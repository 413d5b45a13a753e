import { randomUUID } from 'node:crypto';
import type { EventData } from '../../../../schemas/events/events.js';
import { UNREADABLE_NAME } from '../../../../schemas/values/names.js';
import { type Sender, senderToText } from '../../../../schemas/values/sender.js';
import { toCloudEvent } from '../../../lifecycle/cloud-event.js';
import type { Events } from './events.js';

/** After a burst of this many events, a sender's refusals cause one event in each interval. */
const BURST = 10;
const INTERVAL_MS = 60_000;

export interface Denial extends Omit<EventData<'access.denied'>, 'count'> {
  /** The VM that the request named, if any. */
  vm?: string | undefined;
  traceparent?: string | undefined;
}

interface Quota {
  sender: Sender;
  nextAtMs: number;
  waiting?: { latest: Denial; count: number; timer: NodeJS.Timeout } | undefined;
}

/** Publishes `access.denied`. Each sender has a rate of its own, so that one cannot hide another's refusals. */
export class Denials {
  /** There are only as many as there are tokens and webhooks, and one for all requests without a valid token. */
  readonly #quotas = new Map<string, Quota>();
  readonly #publishing = new Set<Promise<void>>();

  constructor(
    private readonly events: Pick<Events, 'publish'>,
    private readonly source: string,
    private readonly onError: (error: unknown) => void,
  ) {}

  /** Refusals that are over the rate share the next event. */
  report(sender: Sender, denial: Denial): void {
    const quota = this.#quotas.get(senderToText(sender)) ?? { sender, nextAtMs: -Infinity };
    this.#quotas.set(senderToText(sender), quota);
    const waitMs = quota.nextAtMs - performance.now();
    if (!quota.waiting && waitMs <= 0) return this.#publish(quota, denial, 1);
    const timer = quota.waiting?.timer ?? setTimeout(() => this.#flush(quota), waitMs).unref();
    quota.waiting = { latest: denial, count: (quota.waiting?.count ?? 0) + 1, timer };
  }

  /** Publishes the refusals that wait. */
  async close(): Promise<void> {
    for (const quota of this.#quotas.values()) this.#flush(quota);
    await Promise.all(this.#publishing);
  }

  #flush(quota: Quota): void {
    const { waiting } = quota;
    quota.waiting = undefined;
    clearTimeout(waiting?.timer);
    if (waiting) this.#publish(quota, waiting.latest, waiting.count);
  }

  #publish(quota: Quota, { vm = UNREADABLE_NAME, traceparent, ...data }: Denial, count: number): void {
    quota.nextAtMs = Math.max(quota.nextAtMs, performance.now() - (BURST - 1) * INTERVAL_MS) + INTERVAL_MS;
    const envelope = {
      id: randomUUID(),
      source: this.source,
      subject: vm,
      time: new Date(),
      sender: quota.sender,
    };
    const event = toCloudEvent({ kind: 'access.denied', data: { ...data, count } }, envelope);
    const published = this.events
      .publish({ ...event, ...(traceparent !== undefined && { traceparent }) })
      .catch(this.onError)
      .finally(() => this.#publishing.delete(published));
    this.#publishing.add(published);
  }
}
