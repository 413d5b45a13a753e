import type { ExecExit, Process } from '../../../../schemas/guest/processes.js';
import type { ExecSpec } from '../../../../schemas/guest/protocol.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { setLongTimeout } from '../../../../schemas/values/duration.js';
import { type Stream, UserProcess } from '../process.js';

/** Writes are joined up to this size, so that many small ones cost little more than their bytes. */
const JOINED_BYTES = 4096;
const MOST_PIECES = 4096;
/** Of one that has ended and has no reader. */
const ENDED_OUTPUT_BYTES = 64 * 1024;

interface Piece {
  stream: Stream;
  data: Buffer;
  offset: number;
}

export interface Reader {
  readonly offset: number;
  /** There is more output, or the process has ended. */
  wake(): void;
}

/** A command in the background, with its latest output. What a reader has yet to get is never dropped. */
export class BackgroundProcess {
  readonly process: UserProcess;
  readonly ended: Promise<ExecExit>;
  readonly readers = new Set<Reader>();
  readonly #facts: Pick<Process, 'id' | 'command' | 'startedAt'>;
  readonly #pieces: Piece[] = [];
  #outputBytes = 0;
  #exit: ExecExit | null = null;

  constructor(id: string, spec: ExecSpec) {
    const command = spec.command.join(' ').slice(0, LIMITS.processCommandCharacters);
    this.#facts = { id, command, startedAt: new Date().toISOString() };
    this.process = new UserProcess({ ...spec, onOutput: (stream, data) => this.#add(stream, data) });
    this.process.stdin.setMaxListeners(0);
    // Some servers stop when their input ends.
    if (spec.stdin !== '') this.process.stdin.end(Buffer.from(spec.stdin, 'base64'));
    let timedOut = false;
    const stopTimer = setLongTimeout(spec.timeoutMs ?? Infinity, () => {
      timedOut = true;
      this.process.kill();
    });
    this.ended = this.process.exited.then((exit) => {
      stopTimer();
      this.#exit = { ...exit, timedOut };
      for (const reader of this.readers) reader.wake();
      return this.#exit;
    });
  }

  get view(): Process {
    return { ...this.#facts, pid: this.process.pid, outputBytes: this.#outputBytes, exit: this.#exit };
  }

  /** The output from `offset`, or from the oldest that is kept. */
  pieceAt(offset: number): Piece | undefined {
    const piece = this.#pieces.find((each) => each.offset + each.data.length > offset);
    if (!piece || piece.offset >= offset) return piece && { ...piece };
    return { stream: piece.stream, data: piece.data.subarray(offset - piece.offset), offset };
  }

  /** Makes the process wait if a slow reader leaves no room. */
  trim(mostBytes: number = LIMITS.processOutputBytes): void {
    const neededFrom = Math.min(...[...this.readers].map(({ offset }) => offset));
    for (let first; (first = this.#pieces[0]); this.#pieces.shift()) {
      const isOver = this.#outputBytes - first.offset > mostBytes || this.#pieces.length > MOST_PIECES;
      // What it left behind after its end cannot be made to wait.
      const isFlood = this.#outputBytes - first.offset > 4 * LIMITS.processOutputBytes;
      if (isFlood || (isOver && first.offset + first.data.length <= neededFrom)) continue;
      this.process.holdOutput(isOver);
      return;
    }
  }

  /** For one that ended a while ago. */
  shrink(): void {
    this.trim(ENDED_OUTPUT_BYTES);
  }

  async stop(graceMs: number): Promise<void> {
    this.process.signal('SIGTERM');
    const stopTimer = setLongTimeout(graceMs, () => this.process.kill());
    await this.ended;
    stopTimer();
    // Whatever it left behind.
    this.process.kill();
  }

  #add(stream: Stream, data: Buffer): void {
    const last = this.#pieces.at(-1);
    if (last?.stream === stream && last.data.length + data.length <= JOINED_BYTES)
      last.data = Buffer.concat([last.data, data]);
    else this.#pieces.push({ stream, data, offset: this.#outputBytes });
    this.#outputBytes += data.length;
    for (const reader of this.readers) reader.wake();
    this.trim();
  }
}
