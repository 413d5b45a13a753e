import { randomBytes } from 'node:crypto';
import pTimeout from 'p-timeout';
import type { AttemptResult, GuestExecResult, Params } from '../../../schemas/guest/protocol.js';
import { setLongTimeout } from '../../../schemas/values/duration.js';
import type { Machine } from '../../drivers/driver.js';
import { type ChannelHost, EnvelopeChannel } from '../../guest/channel/envelope-channel.js';
import type { GuestChannel, Kept } from '../../guest/channel/guest-channel.js';
import { CHANNEL_CLOSED, type GuestLink } from '../../guest/channel/guest-link.js';
import type { GuestExecs } from '../../guest/channel/guest-execs.js';
import type { GuestTunnels } from '../../guest/channel/guest-tunnels.js';
import { ReleasedChannel } from '../../guest/channel/released/channel.js';
import { timed } from '../monitor/spans.js';
import { Baseline } from './baseline.js';

const ENTROPY_BYTES = 32;
/** How late an answer may be. It is long because giving up on a guest loses everything since its last snapshot. */
const HUNG_AFTER_MS = 300_000;
const TOOL_TIMEOUT_MS = 60_000;
const EXIT_TIMEOUT_MS = 5000;

/** What `announce` tells a machine that belongs to no VM. */
export const NO_VM = { vm: '', secrets: {}, cancelTurn: true, keepExecs: [], keepTunnels: [] };

/** What a guest needs from the host that runs it. A machine that no host knows of needs none of it. */
interface GuestHost extends ChannelHost {
  onKilled?: () => void;
}

/** A machine and the channel to it. */
export class Guest {
  readonly link: GuestLink;
  readonly execs: GuestExecs;
  readonly tunnels: GuestTunnels;
  readonly baseline: Baseline;
  /** Resolves when the machine has ended or its channel can no longer be used. */
  readonly ended: Promise<void>;
  readonly #channel: GuestChannel;
  #endReason: string | undefined;
  #resolveEnded!: () => void;
  /** Counts disk stalls and changes of `#isParked`. Each makes `giveUpIfHung` start its wait again. */
  #hangTimerResets = 0;
  #diskStalls = 0;
  #isParked = false;
  #wasLostByHostFault = false;

  constructor(
    readonly machine: Machine,
    readonly protocol: number,
    private readonly host: GuestHost = {},
  ) {
    this.ended = new Promise((resolve) => (this.#resolveEnded = resolve));
    const onBroken = (reason: string): void => this.giveUp(reason);
    this.#channel = protocol === 1 ? new ReleasedChannel(onBroken) : new EnvelopeChannel(onBroken, host);
    this.link = this.#channel.link;
    this.execs = this.#channel.execs;
    this.tunnels = this.#channel.tunnels;
    this.baseline = new Baseline(machine, (reason) => this.giveUp(reason, { isHostFault: true }));
    machine.onStall(() => {
      this.#hangTimerResets++;
      this.#diskStalls++;
    });
    void machine.exited.then((reason) => this.giveUp(reason));
  }

  get endReason(): string | undefined {
    return this.#endReason;
  }

  /** Like `endReason`, but waits for the VMM's own reason: an exiting VMM closes the channel a moment earlier. */
  explainEnd(): Promise<string | undefined> {
    if (this.#endReason !== CHANNEL_CLOSED) return Promise.resolve(this.#endReason);
    return pTimeout(this.machine.exited, { milliseconds: EXIT_TIMEOUT_MS, fallback: () => CHANNEL_CLOSED });
  }

  get wasLostByHostFault(): boolean {
    return this.#wasLostByHostFault;
  }

  /**
   * Returns a function that says whether the host has stalled the guest since this call: the host's disk was full,
   * or its lease on running VMs ran out and the watchdog paused every machine.
   */
  watchForStalls(): () => boolean {
    const diskStalls = this.#diskStalls;
    const pausedMs = this.#pausedMs();
    return () => diskStalls !== this.#diskStalls || pausedMs !== this.#pausedMs();
  }

  /** Lets the kernel and PID 1 run. The agent stays frozen until `thaw`. */
  resume(): Promise<void> {
    return this.#resume();
  }

  /** Resumes a machine that an earlier worker has left, perhaps in the middle of a write to its channel. */
  adopt(kept: Kept): Promise<void> {
    return this.#resume(kept);
  }

  /** Starts a generation: gives the guest its identity, secrets, fresh entropy and the time. The agent stays frozen. */
  announce(params: Omit<Params<'announce'>, 'entropy' | 'timeMs'> & Kept, timeoutMs?: number): Promise<void> {
    const entropy = randomBytes(ENTROPY_BYTES).toString('hex');
    return timed('announce', () =>
      this.#channel.announce({ ...params, entropy, timeMs: Date.now() }, timeoutMs),
    );
  }

  deliver(message: Params<'deliver'>): Promise<AttemptResult> {
    return timed('deliver', () => this.link.request('deliver', message));
  }

  thaw(params: Omit<Params<'thaw'>, 'timeMs'>): Promise<void> {
    return timed('thaw', () => this.giveUpIfHung(this.#channel.thaw({ ...params, timeMs: Date.now() }), 0));
  }

  /** Runs one of Torpor's own short programs, even while the agent is frozen. It leaves no record or event. */
  async runInternalProgram(
    command: string[],
    input: Buffer = Buffer.alloc(0),
  ): Promise<GuestExecResult | null> {
    const key = newToken();
    const spec = {
      command,
      cwd: '/',
      env: {},
      stdin: input.toString('base64'),
      live: false,
      isTool: true,
      timeoutMs: TOOL_TIMEOUT_MS,
    };
    const outcome = await this.giveUpIfHung(this.execs.run(key, spec), TOOL_TIMEOUT_MS);
    // A failure is harmless: the next restore makes the guest forget the exec anyway.
    this.execs.forget(key).catch(() => undefined);
    return outcome;
  }

  /** Like `announce`, for a machine that belongs to no VM yet. Its agent gets no notice. */
  announcePreparation(secrets: Record<string, string> = {}, timeoutMs?: number): Promise<void> {
    const generation = { token: newToken(), counter: 1 };
    return this.announce({ ...NO_VM, generation, reason: null, secrets }, timeoutMs);
  }

  /** Suspends the time limit of `giveUpIfHung` while the agent waits for outside input, such as an approval. */
  setParked(isParked: boolean): void {
    if (isParked !== this.#isParked) this.#hangTimerResets++;
    this.#isParked = isParked;
  }

  /** Returns `answer`. Gives up on the guest after `allowedMs + HUNG_AFTER_MS` with no answer, stall or parking. */
  giveUpIfHung<T>(answer: Promise<T>, allowedMs: number): Promise<T> {
    let cancel: () => void;
    const arm = (): void => {
      const resets = this.#hangTimerResets;
      const pausedMs = this.#pausedMs();
      cancel = setLongTimeout(allowedMs + HUNG_AFTER_MS, () => {
        if (resets === this.#hangTimerResets && pausedMs === this.#pausedMs() && !this.#isParked)
          this.giveUp('it stopped answering');
        else arm();
      });
    };
    arm();
    return answer.finally(() => cancel());
  }

  /** Marks the machine as lost. The caller still has to kill it. */
  giveUp(reason: string, { isHostFault = false } = {}): void {
    if (this.#endReason === undefined) this.#wasLostByHostFault = isHostFault;
    this.#endReason ??= reason;
    this.#channel.close(reason);
    this.#resolveEnded();
  }

  async kill(): Promise<void> {
    this.giveUp('it was stopped');
    await this.baseline.settled;
    await this.machine.kill();
    this.host.onKilled?.();
  }

  #resume(adopted?: Kept): Promise<void> {
    return timed('resume', async () => {
      await this.machine.resume();
      this.#channel.attach(await this.machine.connect(), adopted);
    });
  }

  #pausedMs(): number {
    return this.host.pausedMs?.() ?? 0;
  }
}

export function newToken(): string {
  return randomBytes(16).toString('hex');
}
