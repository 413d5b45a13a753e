import { randomBytes } from 'node:crypto';
import { after } from '../../../schemas/values/duration.js';
import { CHANNEL_CLOSED, GuestLink } from '../../guest/channel/guest-link.js';
import type { Params, Returned, TurnOutcome } from '../../../schemas/guest/protocol.js';
import type { Machine } from '../../drivers/driver.js';
import { timed } from '../monitor/spans.js';

const ENTROPY_BYTES = 32;
/** Long, because giving up on a guest loses all since its last snapshot. */
const HUNG_AFTER_MS = 300_000;
const TOOL_TIMEOUT_MS = 60_000;
const EXIT_TIMEOUT_MS = 5000;

/** A machine and the link to its supervisor. */
export class Guest {
  readonly link: GuestLink;
  /** Settles when the machine has ended or its channel is beyond use. */
  readonly ended: Promise<void>;
  #endReason: string | undefined;
  #resolveEnded!: () => void;
  #stalls = 0;
  #diskStalls = 0;
  #isParked = false;
  #wasEndedByHost = false;

  /** `pausedMs` grows while its host keeps it paused. */
  constructor(
    readonly machine: Machine,
    private readonly forget: () => void = () => undefined,
    private readonly pausedMs: () => number = () => 0,
  ) {
    this.ended = new Promise((resolve) => (this.#resolveEnded = resolve));
    this.link = new GuestLink((reason) => {
      this.giveUp(reason);
    });
    machine.onStall(() => {
      this.#stalls++;
      this.#diskStalls++;
    });
    void machine.exited.then((reason) => {
      this.giveUp(reason);
    });
  }

  get endReason(): string | undefined {
    return this.#endReason;
  }

  /** Like `endReason`, but it waits for the reason of a VMM that has ended, which closes the channel a moment earlier. */
  explainEnd(): Promise<string | undefined> {
    if (this.#endReason !== CHANNEL_CLOSED) return Promise.resolve(this.#endReason);
    return new Promise((resolve) => {
      const cancel = after(EXIT_TIMEOUT_MS, () => resolve(CHANNEL_CLOSED));
      void this.machine.exited.then(resolve).finally(cancel);
    });
  }

  get wasEndedByHost(): boolean {
    return this.#wasEndedByHost;
  }

  /** Gives a function that says whether the host has held the guest up since, by a full disk or a lease that ran out. */
  watchForHoldUps(): () => boolean {
    const [diskStalls, pausedMs] = [this.#diskStalls, this.pausedMs()];
    return () => diskStalls !== this.#diskStalls || pausedMs !== this.pausedMs();
  }

  /** The kernel and the supervisor run from here on. The agent does not, until a thaw. */
  resume(): Promise<void> {
    return timed('resume', async () => {
      await this.machine.resume();
      this.link.attach(await this.machine.connect());
    });
  }

  announce(params: Omit<Params<'announce'>, 'entropy' | 'timeMs'>, timeoutMs?: number): Promise<void> {
    const entropy = randomBytes(ENTROPY_BYTES).toString('hex');
    return timed('announce', () => this.link.announce({ ...params, entropy, timeMs: Date.now() }, timeoutMs));
  }

  deliver(message: Params<'deliver'>): Promise<TurnOutcome> {
    return timed('deliver', () => this.link.request('deliver', message));
  }

  thaw(params: Omit<Params<'thaw'>, 'timeMs'>): Promise<void> {
    return timed('thaw', () => this.watch(this.link.thaw({ ...params, timeMs: Date.now() }), 0));
  }

  /** Runs a short program of the host's own, also while the agent is frozen. No record or event tells of it. */
  async runTool(command: string[], input: Buffer = Buffer.alloc(0)): Promise<Returned<'exec'>> {
    const key = newToken();
    const spec = {
      ...{ command, cwd: '/', env: {}, stdin: input.toString('base64') },
      ...{ live: false, isTool: true, timeoutMs: TOOL_TIMEOUT_MS },
    };
    const outcome = await this.watch(this.link.request('exec', { key, spec }), TOOL_TIMEOUT_MS);
    // If this is cut off, the next restore forgets it.
    this.link.request('execForget', { key }).catch(() => undefined);
    return outcome;
  }

  /** For a machine that is no VM's yet. Its agent hears nothing. */
  announcePreparation(secrets: Record<string, string> = {}, timeoutMs?: number): Promise<void> {
    const generation = { token: newToken(), counter: 1 };
    return this.announce(
      { vm: '', generation, reason: null, secrets, cancelTurn: true, keepExecs: [] },
      timeoutMs,
    );
  }

  /** A turn's clock stands still while it waits for a signal. */
  setParked(isParked: boolean): void {
    if (isParked !== this.#isParked) this.#stalls++;
    this.#isParked = isParked;
  }

  /** Gives up on the guest if it is far later with an answer than its own timer allows, unless the host held it up. */
  watch<T>(answer: Promise<T>, dueMs: number): Promise<T> {
    let cancel: () => void;
    const arm = (): void => {
      const [stalls, pausedMs] = [this.#stalls, this.pausedMs()];
      cancel = after(dueMs + HUNG_AFTER_MS, () => {
        if (stalls === this.#stalls && pausedMs === this.pausedMs() && !this.#isParked)
          this.giveUp('it stopped answering');
        else arm();
      });
    };
    arm();
    return answer.finally(() => cancel());
  }

  /** Counts the machine as lost. Its owner still has to kill it. */
  giveUp(reason: string, { isHostsFault = false } = {}): void {
    if (this.#endReason === undefined) this.#wasEndedByHost = isHostsFault;
    this.#endReason ??= reason;
    this.link.close(reason);
    this.#resolveEnded();
  }

  async kill(): Promise<void> {
    this.giveUp('it was stopped');
    await this.machine.kill();
    this.forget();
  }
}

export function newToken(): string {
  return randomBytes(16).toString('hex');
}
