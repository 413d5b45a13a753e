// Reads a webhook's body. The limits are strict, because the body is read before its signature can be checked.
import type { IncomingMessage } from 'node:http';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { HttpError } from '../errors.js';
import { type BodyLimits, readBody } from '../http/read-body.js';

/** GitHub's 25 MB, plus a margin for the form encoding. */
const MAX_BODY_MIB = 32;
/** The total of all bodies that are being read or stored. */
const MAX_HELD_BYTES = 256 * MIB;
/** A body over 1 MiB is refused at this lower total, so that large bodies cannot shut out small ones. */
const MAX_HELD_BYTES_IF_LARGE = 192 * MIB;

const COMPRESSED = 'A compressed body cannot be checked. Send it with no Content-Encoding.';
const BODY_LIMITS: BodyLimits = {
  maxBytes: MAX_BODY_MIB * MIB,
  initialCreditMs: 5000,
  bytesPerSecond: 256 * 1024,
  maxCreditMs: Infinity,
  maxPauseMs: 2000,
  plainEncoding: /^(identity)?$/i,
  errors: {
    tooLarge: () =>
      new TorporError('too_large', `The body is over ${MAX_BODY_MIB} MiB. Send a reference instead.`),
    compressed: () => new HttpError(415, 'unsupported', COMPRESSED),
    tooSlow: () => new HttpError(408, 'timeout', 'The body came too slowly. Send it again, with no pause.'),
  },
};

/** Reads bodies into memory, and bounds how much they take together. */
export class HeldBodies {
  #heldBytes = 0;

  /** The body counts as held until `use` is done. */
  async with<T>(request: IncomingMessage, use: (body: Buffer) => Promise<T>): Promise<T> {
    const pieces: Buffer[] = [];
    let bytes = 0;
    try {
      for await (const piece of readBody(request, BODY_LIMITS)) {
        pieces.push(piece);
        bytes += piece.length;
        this.#heldBytes += piece.length;
        if (this.#heldBytes > (bytes > MIB ? MAX_HELD_BYTES_IF_LARGE : MAX_HELD_BYTES))
          throw new HttpError(503, 'queue_full', 'The gateway holds too many bodies. Send it again shortly.');
      }
      return await use(Buffer.concat(pieces.splice(0)));
    } catch (error) {
      throw error === request.errored
        ? new TorporError('invalid_request', 'The sender hung up in mid-body.')
        : error;
    } finally {
      this.#heldBytes -= bytes;
    }
  }
}
