// Gives Node's HTTP client its connections to guests, and keeps one for a moment in case another request follows.
import { Agent, type ClientRequest, type ClientRequestArgs } from 'node:http';
import type { Duplex } from 'node:stream';
import type { Call } from '../../client/tunnel/call.js';
import { GuestSocket } from './guest-socket.js';

/** This is shorter than the idle time-outs of common servers, of which Gunicorn's 2 s is the shortest. */
const IDLE_MS = 1000;
const MAX_IDLE_CONNECTIONS = 16;

/** Requests with the same `host` and `port` share connections. */
export interface GuestRequestOptions extends ClientRequestArgs {
  dial: () => Promise<Call>;
}

export class GuestAgent extends Agent {
  readonly #idleTimers = new WeakMap<Duplex, NodeJS.Timeout>();

  constructor(keepAlive: boolean) {
    super({ keepAlive, maxFreeSockets: MAX_IDLE_CONNECTIONS });
  }

  override createConnection(
    options: ClientRequestArgs,
    done: (error: unknown, socket?: Duplex) => void,
  ): undefined {
    (options as GuestRequestOptions).dial().then((call) => done(null, new GuestSocket(call)), done);
  }

  override keepSocketAlive(socket: GuestSocket): boolean {
    socket.call.setHold(false);
    // "agentRemove" takes the socket out of the pool at once, and not only when the server has closed it too.
    const retire = (): void => void socket.end().emit('agentRemove');
    this.#idleTimers.set(socket, setTimeout(retire, IDLE_MS).unref());
    return true;
  }

  override reuseSocket(socket: GuestSocket, request: ClientRequest): void {
    clearTimeout(this.#idleTimers.get(socket));
    super.reuseSocket(socket, request);
  }
}
