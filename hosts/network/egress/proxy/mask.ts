// Overwrites a secret with asterisks if a server sends it back. The length stays the same, so `Content-Length` and
// WebSocket frames stay valid.
import { Transform } from 'node:stream';
import { readFrameHeader } from '../../../../src/http/frames.js';

const ASTERISK = 0x2a;
/** A shorter text would match by chance, and damage a download. */
const MIN_LENGTH = 6;
const NOTHING: Buffer = Buffer.alloc(0);

export class Mask {
  readonly #needles: Buffer[];
  /** The end of the bytes so far, if it may be the start of a secret. */
  #held = NOTHING;

  constructor(texts: string[]) {
    this.#needles = texts.filter(({ length }) => length >= MIN_LENGTH).map((text) => Buffer.from(text));
  }

  text(text: string): string {
    return this.#overwrite(Buffer.from(text, 'latin1')).toString('latin1');
  }

  /** Masks a response's body. An event of a stream ends with a line break, which no secret has, so none is delayed. */
  body(): Transform {
    return new Transform({
      transform: (chunk: Buffer, _encoding, done) => done(null, this.#push(chunk)),
      flush: (done) => done(null, this.#release()),
    });
  }

  /** Masks a server's WebSocket frames. Nothing is held back past a frame's end, as the next may be long in coming. */
  frames(): Transform {
    let unread = NOTHING;
    let payloadBytes = 0;
    const transform = (chunk: Buffer): Buffer => {
      const parts: Buffer[] = [];
      for (unread = Buffer.concat([unread, chunk]); unread.length > 0;) {
        const header = payloadBytes === 0 ? readFrameHeader(unread) : undefined;
        if (payloadBytes === 0 && !header) break;
        const taken = unread.subarray(0, header?.headerBytes ?? payloadBytes);
        unread = unread.subarray(taken.length);
        payloadBytes = header?.payloadBytes ?? payloadBytes - taken.length;
        parts.push(header ? taken : this.#push(taken));
        if (payloadBytes === 0) parts.push(this.#release());
      }
      return Buffer.concat(parts);
    };
    return new Transform({ transform: (chunk: Buffer, _encoding, done) => done(null, transform(chunk)) });
  }

  #push(chunk: Buffer): Buffer {
    const bytes = this.#overwrite(this.#held.length > 0 ? Buffer.concat([this.#held, chunk]) : chunk);
    const heldFrom = Math.min(bytes.length, ...this.#needles.map((needle) => startOfPartial(bytes, needle)));
    this.#held = bytes.subarray(heldFrom);
    return bytes.subarray(0, heldFrom);
  }

  #release(): Buffer {
    const held = this.#held;
    this.#held = NOTHING;
    return held;
  }

  #overwrite(bytes: Buffer): Buffer {
    for (const needle of this.#needles)
      for (let at = bytes.indexOf(needle); at >= 0; at = bytes.indexOf(needle, at + needle.length))
        bytes.fill(ASTERISK, at, at + needle.length);
    return bytes;
  }
}

/** Where the longest end of `bytes` begins that is a start of `needle`. */
function startOfPartial(bytes: Buffer, needle: Buffer): number {
  let at = Math.max(0, bytes.length - needle.length + 1);
  while (
    at < bytes.length &&
    (bytes[at] !== needle[0] || needle.compare(bytes, at, bytes.length, 0, bytes.length - at) !== 0)
  )
    at++;
  return at;
}
