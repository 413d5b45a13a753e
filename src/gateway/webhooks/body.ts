// Reads a body from a sender that is not yet authenticated.
import type { IncomingMessage } from 'node:http';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { HttpError } from '../errors.js';

/** GitHub's 25 MB, with room for the form encoding. */
const BODY_BYTES = 32 * MIB;
/** Of all bodies that are being read or stored. The last part is only for small ones, which large ones then cannot shut out. */
const [HELD_BYTES, LARGE_HELD_BYTES, SMALL_BYTES] = [256 * MIB, 192 * MIB, MIB];
const PAUSE_MS = 2000;
/** A body has this long, and one more second for each so many bytes that have come. */
const [FIRST_MS, BYTES_A_SECOND] = [5000, 256 * 1024];

export class Bodies {
  #heldBytes = 0;

  /** The body counts as held until `use` is done. */
  async with<T>(request: IncomingMessage, use: (body: Buffer) => Promise<T>): Promise<T> {
    if (Number(request.headers['content-length']) > BODY_BYTES) throw tooLarge();
    if (!/^(identity)?$/i.test(request.headers['content-encoding'] ?? ''))
      throw new HttpError(
        415,
        'unsupported',
        'A compressed body cannot be checked. Send it with no Content-Encoding.',
      );
    let bytes = 0;
    const hold = (more: number): void => {
      bytes += more;
      this.#heldBytes += more;
      if (bytes > BODY_BYTES) throw tooLarge();
      if (this.#heldBytes > (bytes > SMALL_BYTES ? LARGE_HELD_BYTES : HELD_BYTES))
        throw new HttpError(503, 'queue_full', 'The gateway holds too many bodies. Send it again shortly.');
    };
    try {
      return await use(await read(request, hold));
    } finally {
      this.#heldBytes -= bytes;
    }
  }
}

function read(request: IncomingMessage, hold: (bytes: number) => void): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const pieces: Buffer[] = [];
    let [heardMs, dueMs] = [performance.now(), performance.now() + FIRST_MS];
    let timer: NodeJS.Timeout | undefined;
    let isOver = false;
    const end = (error?: Error): void => {
      isOver = true;
      clearTimeout(timer);
      request.off('data', take);
      if (error) reject(error);
      else resolve(Buffer.concat(pieces));
      pieces.length = 0;
    };
    const take = (piece: Buffer): void => {
      heardMs = performance.now();
      dueMs += (piece.length / BYTES_A_SECOND) * 1000;
      pieces.push(piece);
      try {
        hold(piece.length);
      } catch (error) {
        end(error as TorporError);
      }
    };
    const check = (): void => {
      const leftMs = Math.min(heardMs + PAUSE_MS, dueMs) - performance.now();
      if (isOver) return;
      // After a poll for input, or a gateway that was itself held up would blame the sender.
      if (leftMs > 0) timer = setTimeout(() => setImmediate(check), leftMs);
      else end(new HttpError(408, 'timeout', 'The body came too slowly. Send it again, with no pause.'));
    };
    check();
    request.on('data', take).once('end', end);
    request.once('error', () => end(new TorporError('invalid_request', 'The sender hung up in mid-body.')));
  });
}

function tooLarge(): TorporError {
  return new TorporError('too_large', `The body is over ${BODY_BYTES / MIB} MiB. Send a reference instead.`);
}
