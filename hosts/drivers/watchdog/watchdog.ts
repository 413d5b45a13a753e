import { type ChildProcess, spawn } from 'node:child_process';
import { uptime } from 'node:os';
import { fileURLToPath } from 'node:url';
import { MarkedProcess } from '../marked-process.js';
import { markOf } from '../vmm-process.js';

const PROGRAM = fileURLToPath(new URL('./main.js', import.meta.url));
const RESTART_MS = 100;

/** The worker's end of the process in main.ts. They talk through a pipe, which a full disk does not stop. */
export class Watchdog {
  readonly #mark: string;
  /** Whether each is held. */
  readonly #machines = new Map<string, boolean>();
  #child: ChildProcess | undefined;
  #isClosed = false;
  #untilMs = 0;
  #pausedMs = 0;

  constructor(hostId: string) {
    this.#mark = `torpor-watchdog-${hostId}`;
  }

  /** Takes over from an earlier worker's. The machines that it left stay paused until each is guarded. */
  async start(tokens: string[]): Promise<void> {
    for (const earlier of await MarkedProcess.findAll(this.#mark)) await earlier.kill();
    for (const token of tokens) this.#machines.set(token, true);
    this.#spawn();
  }

  /** Call before a renewal is sent. What it returns lets the machines run for that long from now. */
  beginRenewal(leaseMs: number): () => void {
    const untilMs = nowMs() + leaseMs;
    return () => {
      this.#pausedMs = this.pausedMs;
      this.#untilMs = Math.max(untilMs, nowMs());
      this.#tell('until', String(untilMs));
    };
  }

  /** Grows while the machines are paused. */
  get pausedMs(): number {
    return this.#pausedMs + Math.max(0, nowMs() - this.#untilMs);
  }

  /** From now on the machine runs only under the lease. */
  guard(token: string): void {
    this.#machines.set(token, false);
    this.#tell('guard', markOf(token));
  }

  drop(token: string): void {
    if (this.#machines.delete(token)) this.#tell('drop', markOf(token));
  }

  /** It stays until it has paused the machines that are left. */
  close(): void {
    this.#isClosed = true;
    this.#child?.stdin?.end();
  }

  #spawn(): void {
    if (this.#isClosed) return;
    // In a session of its own, so that neither Ctrl-C nor Ctrl-Z reaches it.
    const child = spawn(process.execPath, [PROGRAM, this.#mark], {
      detached: true,
      stdio: ['pipe', 'ignore', 'ignore'],
      env: {},
    });
    this.#child = child;
    // Either is followed by "close".
    for (const source of [child, child.stdin]) source.on('error', () => undefined);
    child.once('close', () => setTimeout(() => this.#spawn(), RESTART_MS).unref()).unref();
    this.#tell('until', String(this.#untilMs));
    for (const [token, isHeld] of this.#machines) this.#tell(isHeld ? 'hold' : 'resume', markOf(token));
  }

  #tell(order: string, argument: string): void {
    if (!this.#isClosed) this.#child?.stdin?.write(`${order} ${argument}\n`);
  }
}

/** The same in every process, and it counts the time in which this machine was suspended. */
function nowMs(): number {
  return uptime() * 1000;
}
