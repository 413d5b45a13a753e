import { hasCode, TorporError, toTorporError } from '../../../schemas/errors.js';
import { setLongTimeout } from '../../../schemas/values/duration.js';
import { Backoff } from '../../../src/lifecycle/backoff.js';
import type { Redactor } from '../../../src/supervisor/redactor.js';
import type { BoundSecret } from '../../network/egress/control.js';
import type { Guest } from '../machines/guest.js';
import type { Services } from '../services.js';
import { placeholderOf } from './binding.js';
import { installAuthority } from './guest-trust.js';
import { SecretHistory } from './secret-history.js';
import type { Secret, SecretRequester } from './sources.js';

/** `bound` is what the egress proxy gets, if the secret is bound to hosts. */
type Fetched = Secret & { bound: BoundSecret | undefined };

/** The secrets of one machine. Each is in the worker's memory, and in either the guest's or its egress proxy's. */
export class GuestSecrets {
  readonly #backoff = new Backoff();
  /** A secret is null if revoked or expired, and undefined if only the guest or its proxy has it, from an earlier worker. */
  #secrets: Map<string, Fetched | null | undefined>;
  #guest: Guest | undefined;
  #history: SecretHistory | undefined;
  /** Whether the proxy may have secrets, which it must be told to drop. */
  #mayBeBound = false;
  #isTrusted = false;
  #renewal: Promise<void> | undefined;
  #stopTimer: (() => void) | undefined;

  constructor(
    private readonly deps: Pick<Services, 'authority' | 'log' | 'machines' | 'networks' | 'secrets'>,
    private readonly requester: SecretRequester,
    names: string[] = [],
  ) {
    this.#secrets = new Map(names.map((name) => [name, undefined]));
  }

  /** What the guest gets. For a bound secret that is its placeholder. */
  get values(): Record<string, string> {
    return Object.fromEntries(
      [...this.#secrets].flatMap(([name, secret]) =>
        secret ? [[name, secret.bound?.placeholder ?? secret.value]] : [],
      ),
    );
  }

  /** Fetches all the secrets or none. A failure is retryable, so that messages wait until the operator has fixed it. */
  async fetch(names = [...this.#secrets.keys()]): Promise<void> {
    const fetches = names.map(async (name) => [name, await this.#fetchOne(name)] as const);
    const fetched = await Promise.all(fetches).catch((error: unknown) => {
      throw new TorporError({ ...toTorporError(error).toJSON(), retryable: true });
    });
    this.#secrets = new Map(fetched);
    const binding = this.#rebind();
    this.#sendToGuest();
    this.#scheduleRenewal();
    await binding;
  }

  /** Gives the bound secrets to the machine's egress proxy. */
  async bind({ machine }: Guest): Promise<void> {
    const bound = { secrets: this.#bound(), keep: this.#unfetched() };
    this.#mayBeBound ||= bound.secrets.length + bound.keep.length > 0;
    if (this.#mayBeBound) await this.deps.networks.bind(machine, bound);
  }

  /** Whether the guest has bound secrets, and may not trust its proxy yet. */
  get needsTrust(): boolean {
    return !this.#isTrusted && this.#bound().length > 0;
  }

  /** Makes the guest trust its proxy, if it needs to. It must have been thawed, if only with `keepFrozen`. */
  async installTrust(guest: Guest): Promise<void> {
    if (!this.needsTrust) return;
    this.#isTrusted = await installAuthority(this.deps, guest);
  }

  /** Renews each secret before it expires, until the guest ends. */
  keepFresh(guest: Guest): void {
    this.#guest = guest;
    this.#history = new SecretHistory(this.deps, guest);
    this.#addToHistory();
    if (this.#unfetched().length > 0) void this.#rebind();
    void guest.ended.then(() => this.#stopTimer?.());
    this.#scheduleRenewal();
  }

  /** Returns a redactor for every value that the guest has had, or undefined before `keepFresh` is called. */
  async redactor(): Promise<Redactor | undefined> {
    // Values that only the guest has are unknown here until the renewal has fetched them.
    if ([...this.#secrets.values()].includes(undefined)) await this.#renewal;
    return this.#history?.redactor();
  }

  async #fetchOne(name: string): Promise<Fetched> {
    const secret = await this.deps.secrets.fetch(name, this.requester);
    const { value, binding } = secret;
    if (!binding) return { ...secret, bound: undefined };
    const identity = await this.deps.authority.issue(binding.hosts.map(({ host }) => host));
    const expiresAtMs = secret.expiresAtMs === Infinity ? null : secret.expiresAtMs;
    return {
      ...secret,
      bound: { ...binding, name, value, placeholder: placeholderOf(name), expiresAtMs, identity },
    };
  }

  #bound(): BoundSecret[] {
    return [...this.#secrets.values()].flatMap((secret) => secret?.bound ?? []);
  }

  #unfetched(): string[] {
    return [...this.#secrets.keys()].filter((name) => this.#secrets.get(name) === undefined);
  }

  /** After a failure, the host's next renewal of the machine's network tries again, and logs why it cannot. */
  async #rebind(): Promise<void> {
    const guest = this.#guest;
    if (guest) await Promise.allSettled([this.bind(guest), this.installTrust(guest)]);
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
    const { log } = this.deps;
    const { vm } = this.requester;
    const secrets = this.#secrets;
    const due = [...secrets].filter(([, secret]) => (secret?.renewAtMs ?? 0) <= Date.now());
    const renewals = due.map(async ([name, before]) => {
      try {
        secrets.set(name, await this.#fetchOne(name));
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
    void this.#rebind();
    this.#sendToGuest();
    this.#scheduleRenewal();
  }

  #sendToGuest(): void {
    this.#addToHistory();
    const guest = this.#guest;
    const keep = this.#unfetched();
    // A failure means that the guest has ended, and the VM's next machine fetches its own secrets.
    guest
      ?.giveUpIfHung(guest.link.request('secrets', { secrets: this.values, keep }), 0)
      .catch(() => undefined);
  }
}
