// One line of JSON a frame. A snapshot or a worker's death can cut the stream anywhere, and a line
// break is all that it takes to find the start of a frame again.

export const MAX_FRAME_BYTES = 4 * 1024 * 1024;
const [NEWLINE, OPENING_BRACE] = [0x0a, 0x7b];

export function encodeFrame(frame: unknown): string {
  return `${JSON.stringify(frame)}\n`;
}

export class FrameReader {
  #pieces: Buffer[] = [];
  #bytes = 0;

  /** Returns the frames that `data` completes, with undefined for a line that is empty, too long or not JSON. */
  push(data: Buffer): unknown[] {
    const frames: unknown[] = [];
    let start = 0;
    for (let end = data.indexOf(NEWLINE); end !== -1; end = data.indexOf(NEWLINE, start)) {
      const line = Buffer.concat([...this.#pieces, data.subarray(start, end)]);
      this.#drop();
      frames.push(decode(line));
      start = end + 1;
    }
    if (start < data.length) {
      this.#pieces.push(data.subarray(start));
      this.#bytes += data.length - start;
    }
    if (this.#bytes > MAX_FRAME_BYTES) {
      this.#drop();
      frames.push(undefined);
    }
    return frames;
  }

  #drop(): void {
    this.#pieces = [];
    this.#bytes = 0;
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
