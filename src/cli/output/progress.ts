import { note, printable } from './print.js';

const TICK_MS = 500;

/** A line on stderr that says what is taking time. On a terminal it counts the seconds. */
export class Progress {
  #timer: NodeJS.Timeout | undefined;
  #text = '';
  #startMs = 0;
  #isOnScreen = false;

  /** Begins the next step of long work. The step's line stays on the screen when it is done. */
  readonly step = (text: string): void => {
    this.done();
    if (process.stderr.isTTY) this.#startDrawing(text, { atOnce: true });
    else note(`${text}...`);
  };

  /** Shows `text` until `work` ends, but only on a terminal, and only if the work is slow. */
  async during<T>(text: string, work: Promise<T>): Promise<T> {
    if (process.stderr.isTTY) this.#startDrawing(text, { atOnce: false });
    try {
      return await work;
    } finally {
      if (this.#isOnScreen) process.stderr.write('\r\x1b[K');
      this.#isOnScreen = false;
      this.done();
    }
  }

  /** Changes the text of the current line. */
  update(text: string): void {
    this.#text = printable(text);
  }

  done(): void {
    clearInterval(this.#timer);
    if (this.#isOnScreen) process.stderr.write(`\r\x1b[K${this.#line()}\n`);
    this.#isOnScreen = false;
  }

  #startDrawing(text: string, { atOnce }: { atOnce: boolean }): void {
    this.#text = printable(text);
    this.#startMs = performance.now();
    const draw = (): void => {
      this.#isOnScreen = true;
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
