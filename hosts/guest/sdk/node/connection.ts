// HTTP on a plain Unix socket. node:http would be the largest part of a wake, and this needs to read only what the
// supervisor writes: a head, and a body of known length or a stream. It keeps to few of V8's functions, because each
// one that a wake runs must be paged in, or under emulation translated.
import { connect, type Socket } from 'node:net';

const READ_BYTES = 64 * 1024;
/** How many idle connections stay open. Each counts toward init's limit, and is reported to the worker at every wake. */
const MAX_IDLE = 16;
const HEAD_END = '\r\n\r\n';

export interface Response {
  status: number;
  /** The status line and the headers, as Latin-1. Each line has its CRLF. */
  head: string;
  body: Buffer;
}

export interface Exchange {
  request: string | Buffer;
  resolve(response: Response): void;
  reject(error: Error): void;
  /** Gets the body of a response that has no length. That response is resolved as soon as its head has come. */
  onStream?: ((bytes: Buffer) => void) | undefined;
}

/** Connections with no request in progress. */
const idle: Connection[] = [];
const scratch = Buffer.allocUnsafeSlow(READ_BYTES);

/** Sends the requests, in one write if they are text. A call that is not awaited keeps its place, as later ones find no idle connection. */
export function send(path: string, exchanges: Exchange[]): void {
  (idle.pop() ?? new Connection(path)).send(exchanges);
}

class Connection {
  readonly #socket: Socket;
  #exchanges: Exchange[] = [];
  /** The start of a head. */
  #rest = '';
  #response: Response | undefined;
  #filledBytes = 0;

  constructor(private readonly path: string) {
    const callback = (size: number): boolean => {
      this.#read(size);
      return true;
    };
    this.#socket = connect({ path, onread: { buffer: scratch, callback } });
    this.#socket.on('error', (error) => this.#fail(error));
    this.#socket.on('close', () => this.#fail(new Error("The agent's socket was closed.")));
  }

  send(exchanges: Exchange[]): void {
    this.#exchanges = exchanges;
    let text = '';
    for (const { request } of exchanges) {
      if (typeof request === 'string') {
        text += request;
      } else {
        this.#socket.write(Buffer.concat([Buffer.from(text), request]));
        text = '';
      }
    }
    if (text !== '') this.#socket.write(text);
    this.#socket.ref();
  }

  /** Takes the first `size` bytes of `scratch`. */
  #read(size: number): void {
    for (let exchange, at = 0; (exchange = this.#exchanges[0]);) {
      if (!this.#response) {
        if (at === size) return;
        const text = this.#rest + scratch.toString('latin1', at, size);
        const end = text.indexOf(HEAD_END);
        at += end + HEAD_END.length - this.#rest.length;
        this.#rest = end === -1 ? text : '';
        if (end === -1) return;
        const head = text.slice(0, end + 2);
        const body = Buffer.allocUnsafe(+(ownHeader(head, 'Content-Length') ?? 0));
        this.#response = { status: +head.slice(9, 12), head, body };
        this.#filledBytes = 0;
      }
      const response = this.#response;
      if (exchange.onStream && response.status === 200) {
        exchange.resolve(response);
        return exchange.onStream(scratch.subarray(at, size));
      }
      const copied = scratch.copy(response.body, this.#filledBytes, at, size);
      if ((this.#filledBytes += copied) < response.body.length) return;
      at += copied;
      this.#finish(exchange, response);
    }
  }

  #finish(exchange: Exchange, response: Response): void {
    this.#response = undefined;
    this.#exchanges.shift();
    if (ownHeader(response.head, 'Connection') !== undefined) {
      this.#socket.destroy();
      if (this.#exchanges.length > 0) send(this.path, this.#exchanges.splice(0));
    } else if (this.#exchanges.length === 0) {
      this.#socket.unref();
      if (idle.length < MAX_IDLE) idle.push(this);
      else this.#socket.destroy();
    }
    exchange.resolve(response);
  }

  #fail(error: Error): void {
    if (idle.includes(this)) idle.splice(idle.indexOf(this), 1);
    for (const exchange of this.#exchanges.splice(0)) exchange.reject(error);
  }
}

/** Reads a header that only the supervisor writes, and so has one spelling. */
export function ownHeader(head: string, name: string): string | undefined {
  const start = head.indexOf(`\n${name}: `);
  return start === -1 ? undefined : head.slice(start + name.length + 3, head.indexOf('\r', start));
}
