import type { OutgoingHttpHeaders } from 'node:http';
import { once } from 'node:events';
import type { FastifyReply } from 'fastify';
import { API_LIMITS } from '../../../schemas/requests/rest.js';
import type { RequestContext } from './request-context.js';

export type ResponseContext = Pick<RequestContext, 'request' | 'reply' | 'signal' | 'budgets'>;

const ANY_BYTES = 'application/octet-stream';
/** Bytes from a guest could be a web page, which must not run in the console's origin. */
const SANDBOX_HEADERS = { 'Content-Security-Policy': "sandbox; default-src 'none'" };

/**
 * A response that is written piece by piece, and no faster than the client reads it.
 * It counts against the budget of streams until the request ends, and a client that stops reading is cut off.
 */
export class StreamedResponse {
  constructor(
    private readonly context: ResponseContext,
    private readonly headers: OutgoingHttpHeaders,
  ) {
    context.signal.throwIfAborted();
    context.signal.addEventListener('abort', context.budgets.streams.take(1));
  }

  /** Whether the headers have been sent. Until they are, a failure can still have its own status. */
  get isOpen(): boolean {
    return this.context.reply.raw.headersSent;
  }

  async write(data: string | Uint8Array): Promise<void> {
    const { reply, signal } = this.context;
    signal.throwIfAborted();
    this.#open();
    if (reply.raw.write(data)) return;
    const timer = setTimeout(() => reply.raw.destroy(), API_LIMITS.stallMs);
    try {
      await once(reply.raw, 'drain', { signal });
    } catch (error) {
      signal.throwIfAborted();
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  end(last = ''): void {
    const { raw } = this.context.reply;
    if (raw.destroyed) return;
    this.#open();
    const timer = setTimeout(() => raw.destroy(), API_LIMITS.stallMs).unref();
    raw.once('close', () => clearTimeout(timer)).end(last);
  }

  #open(): void {
    const { reply } = this.context;
    if (this.isOpen) return;
    reply.hijack();
    reply.raw.writeHead(200, { ...(reply.getHeaders() as OutgoingHttpHeaders), ...this.headers });
  }
}

/** Streams a download. A failure in the middle cuts the connection, so that a part is not taken for the whole. */
export async function sendBytes(
  context: ResponseContext,
  open: () => Promise<AsyncIterable<Uint8Array>>,
): Promise<void> {
  const response = new StreamedResponse(context, { 'Content-Type': ANY_BYTES, ...SANDBOX_HEADERS });
  try {
    for await (const piece of await open()) await response.write(piece);
    response.end();
  } catch (error) {
    if (!response.isOpen) throw error;
    context.reply.raw.destroy();
  }
}

/** Sends bytes that a guest or a sender wrote. Their `type` is untrusted too, and may not be fit for a header. */
export function sendUntrusted(reply: FastifyReply, data: Uint8Array, type: string | undefined): void {
  const safeType = type !== undefined && /^[\w.+-]+\/[ -~]{1,200}$/.test(type) ? type : ANY_BYTES;
  void reply.headers(SANDBOX_HEADERS).type(safeType).send(Buffer.from(data));
}
