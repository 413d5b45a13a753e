import type { OutgoingHttpHeaders } from 'node:http';
import { once } from 'node:events';
import { API_LIMITS } from '../../../schemas/requests/rest.js';
import type { Admitted } from './call.js';

export type Answering = Pick<Admitted, 'request' | 'reply' | 'signal' | 'budgets'>;

/** Bytes from a guest could be a page, which must not run beside the console. */
export const INERT = { 'Content-Security-Policy': "sandbox; default-src 'none'" };

/** An answer that is written as it is made, and no faster than it is read. */
export class Outlet {
  constructor(
    private readonly call: Answering,
    private readonly headers: OutgoingHttpHeaders,
  ) {
    call.signal.throwIfAborted();
    call.signal.addEventListener('abort', call.budgets.streams.take(1));
  }

  /** Until then, a failure can still have its own status. */
  get isOpen(): boolean {
    return this.call.reply.raw.headersSent;
  }

  async write(data: string | Uint8Array): Promise<void> {
    const { reply, signal } = this.call;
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
    const { raw } = this.call.reply;
    if (raw.destroyed) return;
    this.#open();
    const timer = setTimeout(() => raw.destroy(), API_LIMITS.stallMs).unref();
    raw.once('close', () => clearTimeout(timer)).end(last);
  }

  #open(): void {
    const { reply } = this.call;
    if (this.isOpen) return;
    reply.hijack();
    reply.raw.writeHead(200, { ...(reply.getHeaders() as OutgoingHttpHeaders), ...this.headers });
  }
}

/** A failure in the middle cuts the connection, so that the part is not taken for the whole. */
export async function sendBytes(
  call: Answering,
  open: () => Promise<AsyncIterable<Uint8Array>>,
): Promise<void> {
  const outlet = new Outlet(call, { 'Content-Type': 'application/octet-stream', ...INERT });
  try {
    for await (const piece of await open()) await outlet.write(piece);
    outlet.end();
  } catch (error) {
    if (!outlet.isOpen) throw error;
    call.reply.raw.destroy();
  }
}
