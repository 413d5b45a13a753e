import { hasCode } from '../../../../schemas/errors.js';
import { positionKey } from '../../../../schemas/records/position.js';
import type { Aside } from '../../../../schemas/records/vm.js';
import { SYSTEM } from '../../../../schemas/values/sender.js';
import { headersFor } from '../../../../src/bus/stored.js';
import { Backoff } from '../../../../src/lifecycle/backoff.js';
import { asideReturned } from '../../../../src/lifecycle/transitions/asides.js';
import type { ReportPoller } from '../../machines/report-poller.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import type { Waits } from './waits.js';

/** A wait that is past its time-out, and whose signal is still queued, is looked at again after this long. */
const RETRY_MS = 500;

export type AsidesDeps = Pick<ActorServices, 'inbox' | 'record' | 'step'> & BusWith<'inbox'>;

/** Brings a message that was set aside back to the inbox when its wait ends. The VM may be asleep. */
export class Asides {
  readonly #backoff = new Backoff();
  #checkedAtMs = 0;

  constructor(
    private readonly deps: AsidesDeps,
    private readonly waits: Pick<Waits, 'endAside'>,
  ) {}

  /** The signals that the messages wait for. */
  get keys(): string[] {
    return this.#waiting.map(({ wait }) => wait.key);
  }

  /** When, on the wall clock, a wait times out, or a return that found the inbox full is tried again. */
  get dueAtMs(): number {
    if (this.#waiting.length === 0) return Infinity;
    if (this.#backoff.readyAtMs > 0) return this.#backoff.readyAtMs;
    const untilMs = Math.min(...this.#waiting.map(({ wait }) => wait.untilMs ?? Infinity));
    return untilMs > this.#checkedAtMs ? untilMs : this.#checkedAtMs + RETRY_MS;
  }

  async advance(): Promise<void> {
    if (Date.now() < this.#backoff.readyAtMs) return;
    this.#checkedAtMs = Date.now();
    try {
      for (const aside of this.#waiting) if (await this.waits.endAside(aside)) await this.#bringBack(aside);
      this.#backoff.reset();
    } catch (error) {
      if (!hasCode(error, 'queue_full')) throw error;
      this.#backoff.fail(Date.now());
    }
  }

  /** Cancels each handler in the guest whose message has ended meanwhile, as after a `vm.cancel` while the VM slept. */
  cancelEnded({ guest, status }: ReportPoller): void {
    const known = (this.deps.record.vm.asides ?? []).map(({ position }) => positionKey(position));
    for (const key of status.asides ?? [])
      if (!known.includes(key)) guest.link.request('cancel', { key }).catch(() => undefined);
  }

  /** If the host crashes before the commit, the message that it has sent looks like a repeat of the id, and is skipped. */
  async #bringBack(aside: Aside): Promise<void> {
    const { bus, inbox, record, step } = this.deps;
    const headers = headersFor({ id: aside.id, sender: SYSTEM });
    const seq = await bus.inbox.sendOverBudget(record.name, new Uint8Array(), headers);
    await step('aside:returned', record.name);
    await record.commit(asideReturned(record.vm, aside, seq));
    inbox.nudge();
  }

  get #waiting(): (Aside & { wait: NonNullable<Aside['wait']> })[] {
    const asides = this.deps.record.liveVm?.asides ?? [];
    return asides.flatMap(({ wait, ...aside }) => (wait ? [{ ...aside, wait }] : []));
  }
}
