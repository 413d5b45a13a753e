import type { ExecSpec, GuestExecResult } from '../../../schemas/guest/protocol.js';
import { LIMITS } from '../../../schemas/limits.js';
import { setLongTimeout } from '../../../schemas/values/duration.js';
import { LiveStreams } from './live-streams.js';
import { type Stream, UserProcess } from './process.js';

/** A request that the worker waits for. */
export interface Run {
  readonly outcome: Promise<GuestExecResult>;
  readonly live?: LiveStreams | undefined;
  readonly running: boolean;
  cancel(): void;
}

/** One run of `vm.exec`. */
export class Exec implements Run {
  readonly outcome: Promise<GuestExecResult>;
  readonly live: LiveStreams | undefined;
  readonly #process: UserProcess;
  readonly #kept: Record<Stream, { pieces: Buffer[]; bytes: number }> = {
    stdout: { pieces: [], bytes: 0 },
    stderr: { pieces: [], bytes: 0 },
  };
  #running = true;

  constructor(spec: ExecSpec) {
    this.#process = new UserProcess({
      ...spec,
      onOutput: (stream, data) => {
        if (!this.#running) return;
        if (this.live) this.live.add(stream, data);
        else this.#keep(stream, data);
      },
    });
    if (spec.live) this.live = new LiveStreams(this.#process);
    else this.#process.stdin.end(Buffer.from(spec.stdin, 'base64'));
    this.outcome = this.#finish(spec.timeoutMs);
  }

  get running(): boolean {
    return this.#running;
  }

  /** What it left in the background after it ended is not its to lose. */
  cancel(): void {
    if (this.#running) this.#process.kill();
    this.live?.close();
  }

  #keep(stream: Stream, data: Buffer): void {
    const kept = this.#kept[stream];
    const room = LIMITS.execOutputBytes - kept.bytes;
    if (room > 0) kept.pieces.push(data.subarray(0, room));
    kept.bytes += data.length;
  }

  async #finish(timeoutMs: number | null): Promise<GuestExecResult> {
    let timedOut = false;
    const stop = setLongTimeout(timeoutMs ?? Infinity, () => {
      timedOut = true;
      this.#process.kill();
    });
    const exit = await this.#process.exited;
    stop();
    this.#running = false;
    const wasRead = (await this.live?.finish()) ?? true;
    const { stdout, stderr } = this.#kept;
    return {
      ...exit,
      timedOut,
      stdout: Buffer.concat(stdout.pieces.splice(0)).toString('base64'),
      stderr: Buffer.concat(stderr.pieces.splice(0)).toString('base64'),
      truncated: !wasRead || Math.max(stdout.bytes, stderr.bytes) > LIMITS.execOutputBytes,
    };
  }
}
