// Streams a request's body, and refuses one that is too large, compressed or too slow.
import type { IncomingMessage } from 'node:http';

export interface BodyLimits {
  maxBytes: number;
  /** How long the reader will wait at first. Every `bytesPerSecond` bytes that arrive earn one more second. */
  initialCreditMs: number;
  bytesPerSecond: number;
  /** The most waiting time that a fast sender can save up. */
  maxCreditMs: number;
  /** The longest silence, however much time is saved up. */
  maxPauseMs: number;
  /** Matches the values of Content-Encoding that mean "not compressed". */
  plainEncoding: RegExp;
  errors: Record<'tooLarge' | 'compressed' | 'tooSlow', () => Error>;
}

/** Throws at once if the headers already break the limits, so that no work is begun for the request. */
export function readBody(request: IncomingMessage, limits: BodyLimits): AsyncGenerator<Buffer> {
  const { 'content-length': length, 'content-encoding': encoding = 'identity' } = request.headers;
  if (Number(length) > limits.maxBytes) throw limits.errors.tooLarge();
  if (!limits.plainEncoding.test(encoding)) throw limits.errors.compressed();
  // If the request were destroyed, its socket would be too, and the refusal could not be sent.
  return readWithinLimits(request.iterator({ destroyOnReturn: false }) as AsyncIterator<Buffer>, limits);
}

/** Only time spent waiting for the sender counts, so a slow consumer is not held against the sender. */
async function* readWithinLimits(source: AsyncIterator<Buffer>, limits: BodyLimits): AsyncGenerator<Buffer> {
  let bytes = 0;
  let creditMs = limits.initialCreditMs;
  try {
    for (;;) {
      const startMs = performance.now();
      const next = await within(Math.min(creditMs, limits.maxPauseMs), source.next(), limits.errors.tooSlow);
      if (next.done) return;
      bytes += next.value.length;
      if (bytes > limits.maxBytes) throw limits.errors.tooLarge();
      const earnedMs = (1000 * next.value.length) / limits.bytesPerSecond;
      creditMs = Math.min(limits.maxCreditMs, creditMs - (performance.now() - startMs) + earnedMs);
      yield next.value;
    }
  } finally {
    // `return` is not awaited, because it queues behind a read that may never end.
    source.return?.().catch(() => undefined);
  }
}

function within<T>(ms: number, pending: Promise<T>, tooSlow: () => Error): Promise<T> {
  return new Promise((resolve, reject) => {
    // `setImmediate` lets pending input be read first, so a stall of this process is not blamed on the sender.
    const timer = setTimeout(() => setImmediate(() => reject(tooSlow())), Math.max(ms, 0));
    void pending.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
