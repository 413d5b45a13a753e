import { LIMITS } from '../../../schemas/limits.js';
import type { LiveRequest, LiveResponse } from '../../../schemas/requests/live-exec.js';
import type { Stream, UserProcess } from './process.js';

/** A request is answered within this time, even if only with `again`. */
const POLL_MS = 2000;
/** A client that has been silent for this long is gone, and its command must not keep the VM awake. */
const ABANDONED_MS = 30_000;

/** What a live exec's client works with: a command of its own, or its attachment to one in the background. */
type Subject = Pick<UserProcess, 'stdin' | 'holdOutput' | 'kill' | 'signal' | 'resize'>;

/** The input and output of a live exec, in numbered pieces. A piece is kept until a later one is asked for. */
export class LiveStreams {
  readonly #process: Subject;
  readonly #queue: { stream: Stream; data: Buffer; offset: number | undefined }[] = [];
  readonly #listeners = new Set<() => void>();
  readonly #abandoned: NodeJS.Timeout;
  /** Of the first piece in the queue. */
  #readIndex = 0;
  #writeIndex = 0;
  #signalIndex = 0;
  #ended = false;
  #closed = false;

  constructor(process: Subject) {
    this.#process = process;
    process.stdin.on('drain', this.#notify).on('close', this.#notify);
    this.#abandoned = setTimeout(() => this.#abandon(), ABANDONED_MS);
  }

  add(stream: Stream, data: Buffer, offset?: number): void {
    // The first piece may have been sent already, so it never grows.
    const last = this.#queue.length > 1 ? this.#queue.at(-1) : undefined;
    if (last?.stream === stream && last.data.length + data.length <= LIMITS.livePieceBytes) {
      last.data = Buffer.concat([last.data, data]);
    } else {
      this.#queue.push({ stream, data, offset });
    }
    this.#process.holdOutput(this.#queue.length > 2);
    this.#notify();
  }

  /** Waits until the client has all the output. False if it went away first. */
  async finish(): Promise<boolean> {
    this.#ended = true;
    this.#notify();
    while (this.#queue.length > 0 && !this.#closed)
      await this.#until(() => this.#queue.length === 0 || this.#closed);
    this.close();
    return this.#queue.length === 0;
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#abandoned);
    this.#process.stdin.off('drain', this.#notify).off('close', this.#notify);
    this.#notify();
  }

  async handle(request: LiveRequest): Promise<LiveResponse> {
    // A second client, with the same id, cannot have the output that the first has confirmed.
    const isLate =
      request.op === 'read' && request.index !== this.#readIndex && request.index !== this.#readIndex + 1;
    if (this.#closed || isLate) return { ok: true, end: true };
    this.#abandoned.refresh();
    if (request.op === 'read') return this.#read(request.index);
    if (request.op === 'write') return this.#write(request);
    if (request.op === 'kill') this.#abandon();
    else if (request.op === 'resize') this.#process.resize(request);
    else if (request.index >= this.#signalIndex) {
      this.#signalIndex = request.index + 1;
      this.#process.signal(request.signal);
    }
    return { ok: true };
  }

  /** Unread output is dropped, so that the result does not wait for a reader that has gone. */
  #abandon(): void {
    if (!this.#ended) this.#process.kill();
    this.close();
  }

  async #read(index: number): Promise<LiveResponse> {
    if (index === this.#readIndex + 1 && this.#queue.shift()) {
      this.#readIndex++;
      this.#process.holdOutput(this.#queue.length > 2);
      this.#notify();
    }
    await this.#until(() => this.#queue.length > 0 || this.#ended);
    if (index !== this.#readIndex) return { ok: true, again: true };
    const [piece] = this.#queue;
    if (piece) return { ok: true, output: { ...piece, data: piece.data.toString('base64') } };
    return this.#ended ? { ok: true, end: true } : { ok: true, again: true };
  }

  async #write({ index, data, end }: Extract<LiveRequest, { op: 'write' }>): Promise<LiveResponse> {
    const { stdin } = this.#process;
    await this.#until(() => !stdin.writableNeedDrain || !stdin.writable);
    if (!stdin.writable) return { ok: true, end: true };
    if (index < this.#writeIndex) return { ok: true };
    if (index > this.#writeIndex || stdin.writableNeedDrain) return { ok: true, again: true };
    this.#writeIndex++;
    stdin.write(Buffer.from(data, 'base64'));
    if (end) stdin.end();
    return { ok: true };
  }

  /** Waits for the condition, but no longer than one poll. */
  #until(condition: () => boolean): Promise<void> {
    if (condition()) return Promise.resolve();
    return new Promise((resolve) => {
      const stop = (): void => {
        clearTimeout(timer);
        this.#listeners.delete(check);
        resolve();
      };
      const check = (): void => {
        if (condition()) stop();
      };
      const timer = setTimeout(stop, POLL_MS);
      this.#listeners.add(check);
    });
  }

  readonly #notify = (): void => {
    for (const listener of this.#listeners) listener();
  };
}
