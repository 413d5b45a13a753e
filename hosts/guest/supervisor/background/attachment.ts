import type { GuestExecResult } from '../../../../schemas/guest/protocol.js';
import type { Run } from '../exec.js';
import { LiveStreams } from '../live-streams.js';
import type { BackgroundProcess, Reader } from './process.js';

export const NO_OUTPUT = {
  exitCode: 0,
  signal: null,
  timedOut: false,
  stdout: '',
  stderr: '',
  truncated: false,
};

/** A live exec on a process that is already running. It ends with the process, and to kill it only detaches. */
export class Attachment implements Run, Reader {
  readonly outcome: Promise<GuestExecResult>;
  readonly live: LiveStreams;
  readonly #target: BackgroundProcess;
  offset: number;
  running = true;
  #isHeld = false;
  #isFeeding = false;
  #end!: () => void;

  constructor(target: BackgroundProcess, from: number | undefined) {
    const { process } = target;
    this.#target = target;
    this.offset = target.pieceAt(from ?? 0)?.offset ?? target.view.outputBytes;
    const hasGap = from !== undefined && this.offset > from;
    this.live = new LiveStreams({
      stdin: process.stdin,
      signal: (signal) => process.signal(signal),
      resize: (size) => process.resize(size),
      kill: () => this.#end(),
      holdOutput: (hold) => {
        this.#isHeld = hold;
        this.wake();
      },
    });
    this.outcome = new Promise<void>((resolve) => (this.#end = resolve)).then(async () => {
      this.running = false;
      target.readers.delete(this);
      target.trim();
      const wasRead = await this.live.finish();
      return { ...NO_OUTPUT, ...target.view.exit, truncated: hasGap || !wasRead, processes: [target.view] };
    });
    target.readers.add(this);
    this.wake();
  }

  wake(): void {
    if (this.#isFeeding || !this.running) return;
    this.#isFeeding = true;
    for (let piece; !this.#isHeld && (piece = this.#target.pieceAt(this.offset));) {
      this.offset = piece.offset + piece.data.length;
      this.live.add(piece.stream, piece.data, piece.offset);
    }
    this.#isFeeding = false;
    this.#target.trim();
    const { exit, outputBytes } = this.#target.view;
    if (exit && this.offset >= outputBytes) this.#end();
  }

  cancel(): void {
    this.#end();
    this.live.close();
  }
}
