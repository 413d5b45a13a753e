import { TorporError } from '../../../../schemas/errors.js';
import { MAX_KEPT_BYTES } from '../../../../schemas/guest/relay.js';
import { LIMITS, MIB } from '../../../../schemas/limits.js';
import { ProtocolError } from '../../../../schemas/tunnel/packets.js';
import type { HeaderList } from '../../../../schemas/values/headers.js';
import { type Request, RequestReader } from '../../../../src/supervisor/http/request-reader.js';
import { CONTINUE, responseHead, streamHead, streamLine } from '../../../../src/supervisor/http/responses.js';
import type { Input } from '../../../../src/supervisor/step.js';
import type { Relay } from './relay.js';

/** Beyond this, a request that is still arriving is refused, so that the guest never has to stop reading. */
const CROWDED_BYTES = MAX_KEPT_BYTES / 2;

interface Connection {
  reader: RequestReader;
  hasEnded: boolean;
  hasHadContinue: boolean;
  /** The supervisor has heard that the caller of the first request has gone. */
  isToldGone: boolean;
}

export interface HttpResponse {
  status: number;
  headers: HeaderList;
  /** A number is the size of the staged parts, which the guest has already. */
  body: Buffer | number;
  isLast?: boolean | undefined;
}

/** The worker's copy of the connections to the agent's socket, with the bytes that the guest keeps for each. */
export class Connections {
  readonly #connections = new Map<number, Connection>();
  /** Those that may have something for the supervisor, in the order that it came. */
  readonly #due = new Set<number>();
  #keptBytes = 0;

  constructor(private readonly relay: Relay) {}

  get isAnyDue(): boolean {
    return this.#due.size > 0;
  }

  opened(id: number): void {
    if (this.#connections.size >= LIMITS.agentConnections || this.#connections.has(id))
      throw new ProtocolError('too many connections are open');
    const reader = new RequestReader();
    this.#connections.set(id, { reader, hasEnded: false, hasHadContinue: false, isToldGone: false });
  }

  /** Without `bytes`, the caller has closed it. A connection that the worker has closed may still have events. */
  received(id: number, bytes?: Buffer): void {
    const connection = this.#connections.get(id);
    if (!connection) return;
    if (bytes) connection.reader.add(bytes);
    else connection.hasEnded = true;
    this.#keptBytes += bytes?.length ?? 0;
    if (this.#keptBytes > MAX_KEPT_BYTES) throw new ProtocolError('too many bytes of requests are kept');
    this.#due.delete(id);
    this.#due.add(id);
  }

  /** Looks at the next connection that is due. `busy` has those whose first request the supervisor has taken in. */
  nextInput(busy: Set<number>): Input | undefined {
    const [id = -1] = this.#due;
    this.#due.delete(id);
    const connection = this.#connections.get(id);
    if (!connection) return undefined;
    const { reader, hasEnded } = connection;
    if (busy.has(id)) {
      if (!hasEnded || connection.isToldGone) return undefined;
      connection.isToldGone = true;
      return { type: 'gone', connection: id };
    }
    if (!reader.first && reader.keptBytes > 0 && this.#keptBytes > CROWDED_BYTES) {
      const message = `Requests of over ${CROWDED_BYTES / MIB} MiB in all are waiting. Await some first.`;
      reader.refuse(new TorporError('queue_full', message));
    }
    const request = reader.first;
    if (request) {
      if (hasEnded) this.#due.add(id);
      return { type: 'request', connection: id, request, isGone: hasEnded, wallMs: Date.now() };
    }
    if (hasEnded) this.close(id);
    else if (reader.expectsContinue && !connection.hasHadContinue) {
      connection.hasHadContinue = true;
      this.relay.order({ kind: 'write', id, bytes: CONTINUE });
    }
    return undefined;
  }

  /** The request that the supervisor's state says is waiting on this connection. */
  requestOn(id: number): Request {
    const request = this.#connections.get(id)?.reader.first;
    if (!request) throw new ProtocolError('a request is missing that it was to keep');
    return request;
  }

  isPipelined(id: number): boolean {
    return this.#connections.get(id)?.reader.isPipelined ?? false;
  }

  respond(id: number, { status, headers, body, isLast: isLastAnyway }: HttpResponse): void {
    const isLast = this.requestOn(id).isLast || isLastAnyway;
    const size = typeof body === 'number' ? body : body.length;
    const head = responseHead(status, [
      ...(status === 204 ? [] : ([['Content-Length', String(size)]] satisfies HeaderList)),
      ...(isLast ? ([['Connection', 'close']] satisfies HeaderList) : []),
      ...headers,
    ]);
    this.relay.order({
      kind: 'write',
      id,
      bytes: typeof body === 'number' ? head : Buffer.concat([head, body]),
    });
    if (typeof body === 'number') this.relay.order({ kind: 'writeStaged', id });
    const connection = this.#connections.get(id);
    if (isLast || !connection) return this.close(id);
    const value = connection.reader.shift();
    this.#keptBytes -= value;
    connection.hasHadContinue = connection.isToldGone = false;
    this.relay.order({ kind: 'take', id, value });
    this.#due.add(id);
  }

  startStream(id: number): void {
    this.relay.order({ kind: 'write', id, bytes: streamHead(this.requestOn(id)) });
  }

  stream(id: number, line: string, isUrgent: boolean): void {
    const bytes = streamLine(this.requestOn(id), line);
    this.relay.order({ kind: isUrgent ? 'writeUrgent' : 'write', id, bytes });
  }

  close(id: number): void {
    this.#keptBytes -= this.#connections.get(id)?.reader.keptBytes ?? 0;
    this.#connections.delete(id);
    this.relay.order({ kind: 'close', id });
  }
}
