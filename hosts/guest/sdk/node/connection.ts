// HTTP on a plain Unix socket. node:http would be the largest part of a wake, and this needs to read only what the
// supervisor writes: a head, and a body of known length or a stream.
import { connect, type Socket } from 'node:net';

const READ_BYTES = 64 * 1024;
const HEAD_END = '\r\n\r\n';
const NOTHING = Buffer.alloc(0);

export interface Response {
  status: number;
  /** Names are in lower case. */
  headers: Record<string, string | undefined>;
  body: Buffer;
}

export interface Exchange {
  request: Buffer;
  resolve(response: Response): void;
  reject(error: Error): void;
  /** Gets the body of a response that has no length. That response is resolved as soon as its head has come. */
  onStream?: ((bytes: Buffer) => void) | undefined;
}

/** Connections with no request in progress. */
const idle: Connection[] = [];
const scratch = Buffer.allocUnsafeSlow(READ_BYTES);

/** Sends the requests in one write. A call that is not awaited keeps its place, as later ones find no idle connection. */
export function send(path: string, exchanges: Exchange[]): void {
  (idle.pop() ?? new Connection(path)).send(exchanges);
}

class Connection {
  readonly #socket: Socket;
  #exchanges: Exchange[] = [];
  /** The start of a head. */
  #rest: Buffer = NOTHING;
  #response: Response | undefined;
  #filledBytes = 0;

  constructor(private readonly path: string) {
    const callback = (size: number): boolean => {
      this.#read(scratch.subarray(0, size));
      return true;
    };
    this.#socket = connect({ path, onread: { buffer: scratch, callback } });
    this.#socket.on('error', (error) => this.#fail(error));
    this.#socket.on('close', () => this.#fail(new Error("The agent's socket was closed.")));
  }

  send(exchanges: Exchange[]): void {
    this.#exchanges = exchanges;
    this.#socket.ref().write(Buffer.concat(exchanges.map(({ request }) => request)));
  }

  #read(bytes: Buffer): void {
    for (let exchange, data = bytes; (exchange = this.#exchanges[0]);) {
      if (!this.#response) {
        if (this.#rest.length > 0) data = Buffer.concat([this.#rest, data]);
        const end = data.indexOf(HEAD_END);
        this.#rest = end === -1 && data.length > 0 ? Buffer.from(data) : NOTHING;
        if (end === -1) return;
        this.#response = parseHead(data.toString('utf8', 0, end));
        this.#filledBytes = 0;
        data = data.subarray(end + HEAD_END.length);
      }
      const response = this.#response;
      if (exchange.onStream && response.status === 200) {
        exchange.resolve(response);
        return exchange.onStream(data);
      }
      const copied = data.copy(response.body, this.#filledBytes);
      if ((this.#filledBytes += copied) < response.body.length) return;
      data = data.subarray(copied);
      this.#finish(exchange, response);
    }
  }

  #finish(exchange: Exchange, response: Response): void {
    this.#response = undefined;
    this.#exchanges.shift();
    if (response.headers.connection === 'close') {
      this.#socket.destroy();
      if (this.#exchanges.length > 0) send(this.path, this.#exchanges.splice(0));
    } else if (this.#exchanges.length === 0) {
      this.#socket.unref();
      idle.push(this);
    }
    exchange.resolve(response);
  }

  #fail(error: Error): void {
    if (idle.includes(this)) idle.splice(idle.indexOf(this), 1);
    for (const exchange of this.#exchanges.splice(0)) exchange.reject(error);
  }
}

/** The body is made ready to be filled. */
function parseHead(head: string): Response {
  const [first = '', ...lines] = head.split('\r\n');
  const headers: Response['headers'] = {};
  for (const line of lines) {
    const colon = line.indexOf(':');
    const [name, value] = [line.slice(0, colon).toLowerCase(), line.slice(colon + 2)];
    const earlier = headers[name];
    headers[name] = typeof earlier === 'string' ? `${earlier}, ${value}` : value;
  }
  const body = Buffer.allocUnsafe(Number(headers['content-length'] ?? 0));
  return { status: Number(first.slice(9, 12)), headers, body };
}
