// The framing of the channel in guest protocol 1: each frame is one line of JSON. A snapshot or a worker's
// death can cut the stream anywhere, and the next line break is enough to find the start of a frame again.
import { ByteCollector } from '../../../../src/supervisor/byte-collector.js';

export const MAX_FRAME_BYTES = 4 * 1024 * 1024;
const NEWLINE = 0x0a;
const OPENING_BRACE = 0x7b;

export function encodeFrame(frame: unknown): string {
  return `${JSON.stringify(frame)}\n`;
}

export class FrameReader {
  #line = new ByteCollector();
  /** The length of the current line so far. The rest of a line that is over the limit is skipped. */
  #lineBytes = 0;

  /** Returns the frames that `data` completes, with undefined for a line that is empty, too long or not JSON. */
  push(data: Buffer): unknown[] {
    const frames: unknown[] = [];
    for (let start = 0; start < data.length;) {
      const newline = data.indexOf(NEWLINE, start);
      const end = newline === -1 ? data.length : newline;
      if (this.#lineBytes <= MAX_FRAME_BYTES) {
        this.#line.add(data.subarray(start, end));
        this.#lineBytes += end - start;
        if (this.#lineBytes > MAX_FRAME_BYTES) frames.push(undefined);
        else if (newline !== -1) frames.push(decode(this.#line.bytes));
      }
      if (newline !== -1 || this.#lineBytes > MAX_FRAME_BYTES) this.#line = new ByteCollector();
      if (newline !== -1) this.#lineBytes = 0;
      start = end + 1;
    }
    return frames;
  }
}

function decode(line: Buffer): unknown {
  if (line[0] !== OPENING_BRACE) return undefined;
  try {
    return JSON.parse(line.toString());
  } catch {
    return undefined;
  }
}
