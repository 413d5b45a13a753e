import { note, printable } from './output.js';

const TICK_MS = 500;

/** Says what is taking time. On a terminal the line counts the seconds. */
export class Progress {
  #timer: NodeJS.Timeout | undefined;
  #text = '';
  #startMs = 0;
  #drawn = false;

  /** A step of long work. Its line stays. */
  readonly step = (text: string): void => {
    this.done();
    if (process.stderr.isTTY) this.#count(text, { atOnce: true });
    else note(`${text}...`);
  };

  /** Shown only on a terminal, and only while `work` is slow. */
  async during<T>(text: string, work: Promise<T>): Promise<T> {
    if (process.stderr.isTTY) this.#count(text, { atOnce: false });
    try {
      return await work;
    } finally {
      if (this.#drawn) process.stderr.write('\r\x1b[K');
      this.#drawn = false;
      this.done();
    }
  }

  /** For the line that is being shown. */
  update(text: string): void {
    this.#text = printable(text);
  }

  done(): void {
    clearInterval(this.#timer);
    if (this.#drawn) process.stderr.write(`\r\x1b[K${this.#line()}\n`);
    this.#drawn = false;
  }

  #count(text: string, { atOnce }: { atOnce: boolean }): void {
    this.#text = printable(text);
    this.#startMs = performance.now();
    const draw = (): void => {
      this.#drawn = true;
      // A line that wraps could not be drawn over.
      process.stderr.write(`\r\x1b[K${this.#line().slice(0, (process.stderr.columns || 80) - 1)}`);
    };
    if (atOnce) draw();
    this.#timer = setInterval(draw, TICK_MS).unref();
  }

  #line(): string {
    return `[${String(Math.round((performance.now() - this.#startMs) / 1000)).padStart(3)} s] ${this.#text}`;
  }
}
