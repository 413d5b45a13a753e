import { hasCode, TorporError, toTorporError } from '../../../schemas/errors.js';
import { setLongTimeout } from '../../../schemas/values/duration.js';
import { Backoff } from '../../../src/lifecycle/backoff.js';
import type { Redactor } from '../../../src/supervisor/redactor.js';
import type { Guest } from '../machines/guest.js';
import type { Services } from '../services.js';
import { SecretHistory } from './secret-history.js';
import type { Secret, SecretRequester } from './sources.js';

/** The secrets of one machine. They are in the worker's memory and the guest's, and nowhere else. */
export class GuestSecrets {
  readonly #backoff = new Backoff();
  /** A secret is null if revoked or expired, and undefined if only the guest has it, from an earlier worker. */
  #secrets: Map<string, Secret | null | undefined>;
  #guest: Guest | undefined;
  #history: SecretHistory | undefined;
  #renewal: Promise<void> | undefined;
  #stopTimer: (() => void) | undefined;

  constructor(
    private readonly deps: Pick<Services, 'log' | 'machines' | 'secrets'>,
    private readonly requester: SecretRequester,
    names: string[] = [],
  ) {
    this.#secrets = new Map(names.map((name) => [name, undefined]));
  }

  get values(): Record<string, string> {
    return Object.fromEntries(
      [...this.#secrets].flatMap(([name, secret]) => (secret ? [[name, secret.value]] : [])),
    );
  }

  /** Fetches all the secrets or none. A failure is retryable, so that messages wait until the operator has fixed it. */
  async fetch(names = [...this.#secrets.keys()]): Promise<void> {
    const { secrets } = this.deps;
    const fetches = names.map(async (name) => [name, await secrets.fetch(name, this.requester)] as const);
    const fetched = await Promise.all(fetches).catch((error: unknown) => {
      throw new TorporError({ ...toTorporError(error).toJSON(), retryable: true });
    });
    this.#secrets = new Map(fetched);
    this.#sendToGuest();
    this.#scheduleRenewal();
  }

  /** Renews each secret before it expires, until the guest ends. */
  keepFresh(guest: Guest): void {
    this.#guest = guest;
    this.#history = new SecretHistory(this.deps, guest);
    this.#addToHistory();
    void guest.ended.then(() => this.#stopTimer?.());
    this.#scheduleRenewal();
  }

  /** Returns a redactor for every value that the guest has had, or undefined before `keepFresh` is called. */
  async redactor(): Promise<Redactor | undefined> {
    // Values that only the guest has are unknown here until the renewal has fetched them.
    if ([...this.#secrets.values()].includes(undefined)) await this.#renewal;
    return this.#history?.redactor();
  }

  #addToHistory(): void {
    const values = Object.values(this.values);
    if (values.length > 0) void this.#history?.add(values);
  }

  #scheduleRenewal(): void {
    this.#stopTimer?.();
    if (!this.#guest || this.#guest.endReason !== undefined || this.#secrets.size === 0) return;
    const renewalsAtMs = [...this.#secrets.values()].map((secret) =>
      Math.min(Math.max(secret?.renewAtMs ?? 0, this.#backoff.readyAtMs), secret?.expiresAtMs ?? Infinity),
    );
    const renew = (): void => void (this.#renewal = this.#renew());
    this.#stopTimer = setLongTimeout(Math.min(...renewalsAtMs) - Date.now(), renew, { keepsProcess: false });
  }

  /** If a secret's source fails, the old value stays until it expires. */
  async #renew(): Promise<void> {
    const { log, secrets: sources } = this.deps;
    const { vm } = this.requester;
    const secrets = this.#secrets;
    const due = [...secrets].filter(([, secret]) => (secret?.renewAtMs ?? 0) <= Date.now());
    const renewals = due.map(async ([name, before]) => {
      try {
        secrets.set(name, await sources.fetch(name, this.requester));
        return true;
      } catch (error) {
        // Only the first round of failures is logged.
        if (this.#backoff.readyAtMs === 0)
          log.warn({ err: error, vm }, 'A secret could not be renewed, and will be tried again.');
        if (hasCode(error, 'forbidden') || (before && before.expiresAtMs <= Date.now()))
          secrets.set(name, null);
        return false;
      }
    });
    if ((await Promise.all(renewals)).includes(false)) this.#backoff.fail(Date.now());
    else this.#backoff.reset();
    this.#sendToGuest();
    this.#scheduleRenewal();
  }

  #sendToGuest(): void {
    this.#addToHistory();
    const guest = this.#guest;
    const keep = [...this.#secrets.keys()].filter((name) => this.#secrets.get(name) === undefined);
    // A failure means that the guest has ended, and the VM's next machine fetches its own secrets.
    guest
      ?.giveUpIfHung(guest.link.request('secrets', { secrets: this.values, keep }), 0)
      .catch(() => undefined);
  }
}
