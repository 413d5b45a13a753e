import { after } from '../../../schemas/values/duration.js';
import { hasCode, TorporError, toTorporError } from '../../../schemas/errors.js';
import { Backoff } from '../../../src/lifecycle/backoff.js';
import type { Redactor } from '../../guest/channel/redactor.js';
import type { Asker, Secret } from './sources.js';
import type { Guest } from '../machines/guest.js';
import { SecretHistory } from './secret-history.js';
import type { Services } from '../services.js';

type Needs = Pick<Services, 'bus' | 'secrets' | 'log'>;

/** The secrets of one machine. They are in the worker's memory and the guest's, and nowhere else. */
export class GuestSecrets {
  readonly #needs: Needs;
  readonly #asker: Asker;
  readonly #backoff = new Backoff();
  /** Null: it was taken away. Undefined: only the guest has it, from an earlier worker. */
  #secrets: Map<string, Secret | null | undefined>;
  #guest: Guest | undefined;
  #history: SecretHistory | undefined;
  #renewal: Promise<void> | undefined;
  #stopTimer: (() => void) | undefined;

  constructor(needs: Needs, asker: Asker, names: string[] = []) {
    this.#needs = needs;
    this.#asker = asker;
    this.#secrets = new Map(names.map((name) => [name, undefined]));
  }

  get values(): Record<string, string> {
    return Object.fromEntries(
      [...this.#secrets].flatMap(([name, secret]) => (secret ? [[name, secret.value]] : [])),
    );
  }

  /** All or none. The failure is retryable, so that messages wait until the operator has mended it. */
  async fetch(names = [...this.#secrets.keys()]): Promise<void> {
    const fetchOne = async (name: string): Promise<[string, Secret]> => [
      name,
      await this.#needs.secrets.fetch(name, this.#asker),
    ];
    const fetched = await Promise.all(names.map(fetchOne)).catch((error: unknown) => {
      throw new TorporError({ ...toTorporError(error).toJSON(), retryable: true });
    });
    this.#secrets = new Map(fetched);
    this.#send();
    this.#schedule();
  }

  /** Renews each before it expires, until the guest ends. */
  keepFresh(guest: Guest): void {
    this.#guest = guest;
    this.#history = new SecretHistory(this.#needs, guest);
    this.#record();
    void guest.ended.then(() => this.#stopTimer?.());
    this.#schedule();
  }

  /** Knows each value that the guest has had. Undefined before `keepFresh`. */
  async redactor(): Promise<Redactor | undefined> {
    if ([...this.#secrets.values()].includes(undefined)) await this.#renewal;
    return this.#history?.redactor();
  }

  #record(): void {
    const values = Object.values(this.values);
    if (values.length > 0) void this.#history?.add(values);
  }

  #schedule(): void {
    this.#stopTimer?.();
    if (!this.#guest || this.#guest.endReason !== undefined || this.#secrets.size === 0) return;
    const dueMs = [...this.#secrets.values()].map((secret) =>
      Math.min(Math.max(secret?.renewAtMs ?? 0, this.#backoff.readyAtMs), secret?.expiresAtMs ?? Infinity),
    );
    this.#stopTimer = after(Math.min(...dueMs) - Date.now(), () => void (this.#renewal = this.#renew()), {
      keepsProcess: false,
    });
  }

  /** If its source is in trouble, a secret stays until it expires. */
  async #renew(): Promise<void> {
    const secrets = this.#secrets;
    const due = [...secrets].filter(([, secret]) => (secret?.renewAtMs ?? 0) <= Date.now());
    const renewed = await Promise.all(
      due.map(async ([name, before]) => {
        try {
          secrets.set(name, await this.#needs.secrets.fetch(name, this.#asker));
          return true;
        } catch (error) {
          if (this.#backoff.readyAtMs === 0)
            this.#needs.log.warn(
              { err: error, vm: this.#asker.vm },
              'A secret could not be renewed, and will be tried again.',
            );
          if (hasCode(error, 'forbidden') || (before && before.expiresAtMs <= Date.now()))
            secrets.set(name, null);
          return false;
        }
      }),
    );
    if (renewed.includes(false)) this.#backoff.fail(Date.now());
    else this.#backoff.reset();
    this.#send();
    this.#schedule();
  }

  #send(): void {
    this.#record();
    const guest = this.#guest;
    const keep = [...this.#secrets.keys()].filter((name) => this.#secrets.get(name) === undefined);
    // A guest that cannot take them has ended, and its next machine fetches its own.
    guest?.watch(guest.link.request('secrets', { secrets: this.values, keep }), 0).catch(() => undefined);
  }
}
