// Overwrites a secret with asterisks if a server sends it back. The length stays the same, so `Content-Length` and
// WebSocket frames stay valid.
import { Transform } from 'node:stream';
import { OPCODE, readFrameHeader } from '../../../../src/http/frames.js';

const ASTERISK = 0x2a;
/** A shorter text would match by chance, and damage a download. */
const MIN_LENGTH = 6;
const TOKEN_CHARACTERS = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+-_./=%\\~';
const LENGTH_STEP = 256;
const FINAL_FRAME = 0x80;
const NOTHING: Buffer = Buffer.alloc(0);

export class Mask {
  readonly #needles: Buffer[];
  readonly #alphabet: Set<number>;
  readonly #mostHeld: number;
  /** The end of the bytes so far, if a secret could begin there. */
  #held = NOTHING;

  constructor(texts: string[]) {
    this.#needles = texts.filter(({ length }) => length >= MIN_LENGTH).map((text) => Buffer.from(text));
    this.#alphabet = new Set(Buffer.concat([Buffer.from(TOKEN_CHARACTERS), ...this.#needles]));
    const longest = Math.max(0, ...this.#needles.map(({ length }) => length));
    this.#mostHeld = Math.ceil(longest / LENGTH_STEP) * LENGTH_STEP;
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

  /** Masks a server's WebSocket frames. Nothing is held back past a message's end, as the next may be long in coming. */
  frames(): Transform {
    let [unread, masked] = [NOTHING, NOTHING];
    let [payloadBytes, isFinal] = [0, false];
    /** What is to be sent, in order. A number stands for that many bytes of `masked`. */
    const layout: (Buffer | number)[] = [];

    const readFrames = (): void => {
      while (unread.length > 0) {
        const header = payloadBytes === 0 ? readFrameHeader(unread) : undefined;
        const isControl = header !== undefined && header.opcode >= OPCODE.close;
        const bytes = header ? header.headerBytes + (isControl ? header.payloadBytes : 0) : payloadBytes;
        if (bytes === 0 || (isControl && unread.length < bytes)) return;
        const taken = unread.subarray(0, bytes);
        unread = unread.subarray(taken.length);
        layout.push(header ? this.#overwrite(taken) : taken.length);
        if (isControl) continue;
        if (header) [payloadBytes, isFinal] = [header.payloadBytes, ((taken[0] ?? 0) & FINAL_FRAME) !== 0];
        else payloadBytes -= taken.length;
        const payload = header ? NOTHING : this.#push(taken);
        masked = Buffer.concat([masked, payload, payloadBytes === 0 && isFinal ? this.#release() : NOTHING]);
      }
    };

    function* takeReady(): Generator<Buffer> {
      for (let next; (next = layout.shift()) !== undefined;) {
        const bytes = typeof next === 'number' ? masked.subarray(0, next) : next;
        yield bytes;
        if (typeof next !== 'number') continue;
        masked = masked.subarray(bytes.length);
        if (bytes.length < next) return void layout.unshift(next - bytes.length);
      }
    }

    return new Transform({
      transform(chunk: Buffer, _encoding, done) {
        unread = Buffer.concat([unread, chunk]);
        readFrames();
        done(null, Buffer.concat([...takeReady()]));
      },
    });
  }

  /**
   * Holds back the last word, whatever it is. To hold only the start of a secret would give the secret away: a guest
   * could have the server send guesses, and see from the sizes of the pieces which one was right.
   */
  #push(chunk: Buffer): Buffer {
    const bytes = this.#overwrite(this.#held.length > 0 ? Buffer.concat([this.#held, chunk]) : chunk);
    let from = bytes.length;
    while (bytes.length - from < this.#mostHeld && this.#alphabet.has(bytes[from - 1] ?? -1)) from--;
    this.#held = bytes.subarray(from);
    return bytes.subarray(0, from);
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
