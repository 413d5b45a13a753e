// A connection to a port of the guest, as a socket that Node's HTTP client can use.
import { Duplex } from 'node:stream';
import type { Call } from '../../client/tunnel/call.js';

/** How long the server has to close its side after ours, before the connection is reset. */
const LINGER_MS = 5000;

export class GuestSocket extends Duplex {
  readonly #events: ReturnType<Call[typeof Symbol.asyncIterator]>;

  /** The call keeps the VM awake until `setHold(false)`, or until this side ends. */
  constructor(readonly call: Call) {
    // Nothing is read ahead, so a reset cannot overtake the data that the server sent before it. Only headers are
    // written as text, which has one character for each byte.
    super({ allowHalfOpen: false, readableHighWaterMark: 0, defaultEncoding: 'latin1' });
    this.#events = call[Symbol.asyncIterator]();
    // Node's client has no listener for errors while the socket passes from one request to the next.
    this.on('error', () => undefined);
  }

  /** Node's agent calls this when it gives an idle socket to a request. */
  ref(): void {
    this.call.setHold(true);
  }

  override _read(): void {
    this.#events.next().then(
      ({ value }) => {
        if (value?.type === 'info') this._read();
        else this.push(value?.type === 'data' ? value.data : null);
      },
      (error: unknown) => this.destroy(error as Error),
    );
  }

  /** Data for a connection that has ended is dropped. The reading side says why it ended. */
  override _writev(chunks: { chunk: Buffer }[], done: (error?: Error) => void): void {
    this.call.write(Buffer.concat(chunks.map(({ chunk }) => chunk))).then(() => done(), done);
  }

  override _final(done: () => void): void {
    this.call.end();
    this.call.setHold(false);
    const timer = setTimeout(() => this.destroy(), LINGER_MS).unref();
    this.once('close', () => clearTimeout(timer));
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.call.setHold(false);
    this.call.cancel();
    done(error);
  }
}
