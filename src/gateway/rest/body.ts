// Reads the body of a REST request, within the API's limits on size and speed.
import { API_LIMITS } from '../../../schemas/requests/rest.js';
import { HttpError } from '../errors.js';
import { readBody } from '../http/read-body.js';
import type { RequestContext } from './request-context.js';

type BodySource = Pick<RequestContext, 'request' | 'budgets' | 'signal'>;

/** Reads the body into memory, where it counts against the gateway's budget until the request ends. */
export async function readWhole(source: BodySource, maxBytes: number): Promise<Buffer> {
  const pieces: Buffer[] = [];
  const releases: (() => void)[] = [];
  source.signal.addEventListener('abort', () => releases.forEach((release) => release()));
  for await (const piece of readPieces(source, maxBytes)) {
    source.signal.throwIfAborted();
    releases.push(source.budgets.bytes.take(piece.length));
    pieces.push(piece);
  }
  return Buffer.concat(pieces.splice(0));
}

export function readPieces({ request }: BodySource, maxBytes: number): AsyncGenerator<Buffer> {
  const { bodyLagMs, bodyBytesPerSecond } = API_LIMITS;
  const tooLarge = `The body is over the limit of ${maxBytes} bytes. Write it to a file in the VM, and send its path.`;
  const tooSlow = `The body came too slowly. Send ${bodyBytesPerSecond} bytes a second or more, with no pause of ${bodyLagMs / 1000} s.`;
  return readBody(request.raw, {
    maxBytes,
    initialCreditMs: bodyLagMs,
    bytesPerSecond: bodyBytesPerSecond,
    maxCreditMs: bodyLagMs,
    maxPauseMs: bodyLagMs,
    plainEncoding: /^identity$/,
    errors: {
      tooLarge: () => new HttpError(413, 'too_large', tooLarge),
      compressed: () =>
        new HttpError(415, 'unsupported', 'The gateway does not decompress. Send the body as it is.'),
      tooSlow: () => new HttpError(408, 'timeout', tooSlow),
    },
  });
}
