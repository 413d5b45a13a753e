import { randomBytes } from 'node:crypto';
import { Duplex } from 'node:stream';
import { ProtocolError } from '../../../schemas/tunnel/packets.js';
import {
  encodeEnvelope,
  type Envelope,
  EnvelopeReader,
  KIND,
  MAX_CONTENT_BYTES,
  MAX_ENVELOPE_BYTES,
} from './envelopes.js';

const HELLO_BYTES = 16;
/** A guest that has kept the worker busy for this long, within twice this time, is not read for as long again. */
const SHARE_MS = 10;
/** What a read costs the worker before the connection hears of it. */
const READ_COST_MS = 0.02;

interface ConnectionDeps {
  /** Hears each envelope of a tunnel. It may throw a `ProtocolError`. */
  onEnvelope(envelope: Envelope): void;
  /** `hasRoom` has become true. */
  onRoom(): void;
  onBroken(reason: string): void;
}

/** One connection to a guest of protocol 2. It sends the `hello`, and needs no answer before it sends more. */
export class Connection {
  /** The orders and events of the agent's relay. It closes with the socket, and destroying it destroys the socket. */
  readonly supervisor: Duplex;
  readonly #reader: EnvelopeReader;
  #shareStartMs = -Infinity;
  #busyMs = 0;
  /** Why the socket is paused: the guest has used its share of the worker's time, or the supervisor has a backlog. */
  readonly #pauses = new Set<'share' | 'backlog'>();

  /** `isAdopted` says that the guest may hold the first part of an envelope from a worker that died. */
  constructor(
    readonly socket: Duplex,
    isAdopted: boolean,
    private readonly deps: ConnectionDeps,
  ) {
    const hello = randomBytes(HELLO_BYTES);
    this.#reader = new EnvelopeReader(hello);
    this.supervisor = new Duplex({
      read: () => this.#resume('backlog'),
      write: (data: Buffer, _encoding, done) => {
        for (let at = 0; at < data.length; at += MAX_CONTENT_BYTES)
          this.send(KIND.supervisor, data.subarray(at, at + MAX_CONTENT_BYTES));
        done();
      },
      destroy: (error, done) => {
        socket.destroy();
        done(error);
      },
    });
    socket.on('data', (data: Buffer) => this.#read(data));
    socket.on('drain', () => deps.onRoom());
    socket.on('error', () => socket.destroy());
    socket.on('close', () => this.supervisor.destroy());
    if (isAdopted) socket.write(Buffer.alloc(MAX_ENVELOPE_BYTES));
    this.send(KIND.hello, hello);
  }

  /** Bulk data is sent only while this is true, so that little of it is ever ahead of a call to the supervisor. */
  get hasRoom(): boolean {
    return this.socket.writable && !this.socket.writableNeedDrain;
  }

  send(kind: number, payload?: Buffer, key?: string): void {
    const { socket } = this;
    if (!socket.writable) return;
    // Each write to the socket wakes the guest, so all that is sent in one turn of the event loop shares one.
    if (socket.writableCorked === 0) {
      socket.cork();
      process.nextTick(() => {
        socket.uncork();
      });
    }
    for (const part of encodeEnvelope(kind, payload, key)) if (part.length > 0) socket.write(part);
  }

  #read(data: Buffer): void {
    const startMs = performance.now();
    try {
      for (const envelope of this.#reader.read(data)) {
        if (this.socket.destroyed) return;
        if (envelope.kind !== KIND.supervisor) this.deps.onEnvelope(envelope);
        else if (!this.supervisor.push(envelope.payload)) this.#pause('backlog');
      }
    } catch (error) {
      if (!(error instanceof ProtocolError)) throw error;
      this.deps.onBroken(`it sent garbage on its channel (${error.message})`);
    }
    this.#charge(startMs);
  }

  #charge(startMs: number): void {
    if (startMs - this.#shareStartMs > 2 * SHARE_MS) {
      this.#shareStartMs = startMs;
      this.#busyMs = 0;
    }
    this.#busyMs += performance.now() - startMs + READ_COST_MS;
    if (this.#busyMs < SHARE_MS) return;
    this.#shareStartMs = -Infinity;
    this.#pause('share');
    setTimeout(() => this.#resume('share'), this.#busyMs);
  }

  #pause(reason: 'share' | 'backlog'): void {
    this.#pauses.add(reason);
    this.socket.pause();
  }

  #resume(reason: 'share' | 'backlog'): void {
    if (this.#pauses.delete(reason) && this.#pauses.size === 0) this.socket.resume();
  }
}
