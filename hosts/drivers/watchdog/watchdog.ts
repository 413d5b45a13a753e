import { type ChildProcess, spawn } from 'node:child_process';
import { uptime } from 'node:os';
import { fileURLToPath } from 'node:url';
import { DetachedProcess } from '../../programs/detached-process.js';
import { markOf } from '../vmm-process.js';

const PROGRAM = fileURLToPath(new URL('./main.js', import.meta.url));
const RESTART_MS = 100;

/** Starts and controls the watchdog process in main.ts. Commands go through a pipe, which works on a full disk. */
export class Watchdog {
  readonly #mark: string;
  /** For each machine, by its generation's token: whether the machine is held paused whatever the lease says. */
  readonly #machines = new Map<string, boolean>();
  #child: ChildProcess | undefined;
  #isClosed = false;
  #leaseEndMs = 0;
  #earlierPausesMs = 0;

  constructor(hostId: string) {
    this.#mark = `torpor-watchdog-${hostId}`;
  }

  /** Kills and replaces an earlier worker's watchdog. The machines in `tokens` stay paused until `guard` is called. */
  async start(tokens: string[]): Promise<void> {
    await DetachedProcess.killAll(this.#mark);
    for (const token of tokens) this.#machines.set(token, true);
    this.#spawn();
  }

  /**
   * Call this before sending a renewal of the lease. When the renewal has succeeded, call the function that it returns,
   * which lets the machines run until `leaseMs` after the first call.
   */
  beginRenewal(leaseMs: number): () => void {
    const untilMs = nowMs() + leaseMs;
    return () => {
      this.#earlierPausesMs = this.pausedMs;
      this.#leaseEndMs = Math.max(untilMs, nowMs());
      this.#send('until', String(untilMs));
    };
  }

  /** The total time for which an expired lease has kept the machines paused. */
  get pausedMs(): number {
    return this.#earlierPausesMs + Math.max(0, nowMs() - this.#leaseEndMs);
  }

  /** Lets the machine run, but only while the lease lasts. */
  guard(token: string): void {
    this.#machines.set(token, false);
    this.#send('guard', markOf(token));
  }

  drop(token: string): void {
    if (this.#machines.delete(token)) this.#send('drop', markOf(token));
  }

  /** The watchdog process exits only after it has paused the machines that are left. */
  close(): void {
    this.#isClosed = true;
    this.#child?.stdin?.end();
  }

  #spawn(): void {
    if (this.#isClosed) return;
    // The watchdog gets a session of its own, so that neither Ctrl-C nor Ctrl-Z reaches it.
    const child = spawn(process.execPath, [PROGRAM, this.#mark], {
      detached: true,
      stdio: ['pipe', 'ignore', 'ignore'],
      env: {},
    });
    this.#child = child;
    // Either error is followed by "close", which restarts the watchdog.
    for (const source of [child, child.stdin]) source.on('error', () => undefined);
    child.once('close', () => setTimeout(() => this.#spawn(), RESTART_MS).unref()).unref();
    this.#send('until', String(this.#leaseEndMs));
    for (const [token, isHeld] of this.#machines) this.#send(isHeld ? 'hold' : 'resume', markOf(token));
  }

  #send(command: string, argument: string): void {
    if (!this.#isClosed) this.#child?.stdin?.write(`${command} ${argument}\n`);
  }
}

/** A clock that is the same in every process, and that goes on while the host is suspended. */
function nowMs(): number {
  return uptime() * 1000;
}
