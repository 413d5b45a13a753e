// Reads a request's body, within limits of size and of speed.
import { API_LIMITS } from '../../../schemas/requests/rest.js';
import { HttpError } from '../errors.js';
import type { Admitted } from './call.js';

type Reading = Pick<Admitted, 'request' | 'budgets' | 'signal'>;

const { bodyLagMs, bodyBytesPerSecond } = API_LIMITS;

/** It counts against the gateway's memory until the request ends. */
export async function readWhole(call: Reading, mostBytes: number): Promise<Buffer> {
  const pieces: Buffer[] = [];
  const returns: (() => void)[] = [];
  call.signal.addEventListener('abort', () => returns.forEach((giveBack) => giveBack()));
  for await (const piece of readPieces(call, mostBytes)) {
    call.signal.throwIfAborted();
    returns.push(call.budgets.bytes.take(piece.length));
    pieces.push(piece);
  }
  return Buffer.concat(pieces.splice(0));
}

/** A body that says it is too large is refused at once, before any work is begun for it. */
export function readPieces({ request }: Reading, mostBytes: number): AsyncGenerator<Buffer> {
  const { 'content-length': length, 'content-encoding': encoding = 'identity' } = request.headers;
  if (Number(length) > mostBytes) throw tooLarge(mostBytes);
  if (encoding !== 'identity')
    throw new HttpError(415, 'unsupported', 'The gateway does not decompress. Send the body as it is.');
  // If the request were destroyed, its socket would be too, and the refusal could not be sent.
  return paced(request.raw.iterator({ destroyOnReturn: false }) as AsyncIterator<Buffer>, mostBytes);
}

/** Only time spent waiting for the sender counts, so a slow guest is not held against it. */
async function* paced(source: AsyncIterator<Buffer>, mostBytes: number): AsyncGenerator<Buffer> {
  let [bytes, leftMs]: [number, number] = [0, bodyLagMs];
  try {
    for (;;) {
      const startMs = performance.now();
      const next = await within(leftMs, source.next());
      if (next.done) return;
      if ((bytes += next.value.length) > mostBytes) throw tooLarge(mostBytes);
      const earnedMs = (1000 * next.value.length) / bodyBytesPerSecond;
      leftMs = Math.min(bodyLagMs, leftMs - (performance.now() - startMs) + earnedMs);
      yield next.value;
    }
  } finally {
    // Not awaited, as it queues behind a read that may never end.
    source.return?.().catch(() => undefined);
  }
}

function within<T>(ms: number, pending: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const message = `The body came too slowly. Send ${bodyBytesPerSecond} bytes a second or more, with no pause of ${bodyLagMs / 1000} s.`;
    // After a stall of this process, what has arrived meanwhile is read first.
    const timer = setTimeout(() => setImmediate(() => reject(new HttpError(408, 'timeout', message))), ms);
    void pending.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

function tooLarge(mostBytes: number): HttpError {
  return new HttpError(
    413,
    'too_large',
    `The body is over the limit of ${mostBytes} bytes. Write it to a file in the VM, and send its path.`,
  );
}
