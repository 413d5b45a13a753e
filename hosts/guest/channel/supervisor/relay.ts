import { randomInt } from 'node:crypto';
import type { Duplex } from 'node:stream';
import { TorporError } from '../../../../schemas/errors.js';
import {
  decodeRecord,
  encodeRecord,
  EVENTS,
  type Given,
  type Order,
  ORDERS,
  RECORD_HEADER_BYTES,
  type RelayEvent,
} from '../../../../schemas/guest/relay.js';
import { LIMITS, MIB } from '../../../../schemas/limits.js';
import { ProtocolError } from '../../../../schemas/tunnel/packets.js';
import { ByteCollector } from '../../../../src/supervisor/byte-collector.js';

/** With this much on its way to the guest, the supervisor takes no more requests. */
const MAX_UNCONFIRMED_BYTES = 4 * MIB;
/** A guest that leaves this much unread is ended. The answers to all the calls that can wait at one time take less. */
const CLOGGED_BYTES = 64 * MIB;

/**
 * The worker's end of the agent's relay. Orders gather until a commit, which the guest carries out whole or not at all.
 * So the state that it keeps always matches what the agent has been sent, wherever a snapshot or a worker's death falls.
 */
export class Relay {
  readonly #waiting: { id: number; upToBytes: number; resolve(): void; reject(error: Error): void }[] = [];
  #socket: Duplex | undefined;
  #input = new ByteCollector();
  #orders: Buffer[] = [];
  #sentBytes = 0;
  #confirmedBytes = 0;
  /** The guest's monotonic clock, and ours, when the guest last told the time. */
  #clock = { guestMs: 0, ownMs: performance.now() };

  get hasOrders(): boolean {
    return this.#orders.length > 0;
  }

  /** The guest is known to have carried out every commit. */
  get isConfirmed(): boolean {
    return this.#confirmedBytes === this.#sentBytes;
  }

  get hasRoom(): boolean {
    const gathered = this.#orders.reduce((sum, { length }) => sum + length, 0);
    return this.#sentBytes - this.#confirmedBytes + gathered < MAX_UNCONFIRMED_BYTES;
  }

  get isClogged(): boolean {
    return this.#sentBytes - this.#confirmedBytes > CLOGGED_BYTES;
  }

  /** At least the start of an event has come, and has not been taken. */
  get hasEvent(): boolean {
    return this.#input.length > 0;
  }

  /** The time that the guest last told. */
  get toldMs(): number {
    return this.#clock.guestMs;
  }

  /** An estimate of the guest's monotonic clock. */
  get nowMs(): number {
    return Math.round(this.#clock.guestMs + performance.now() - this.#clock.ownMs);
  }

  /** Call after a pause, in which the guest's clock stood still. */
  resumeClock(): void {
    this.#clock.ownMs = performance.now();
  }

  use(socket: Duplex): void {
    this.#socket = socket;
    this.#input = new ByteCollector();
  }

  order(order: Given<Order>): void {
    this.#orders.push(...encodeRecord(ORDERS, order));
  }

  /** Sends the orders. The guest confirms them only if much is on its way, as an answer costs it time. */
  commit(): void {
    const askedBytes = this.#waiting.at(-1)?.upToBytes ?? this.#confirmedBytes;
    if (this.hasRoom && this.#sentBytes - askedBytes < MAX_UNCONFIRMED_BYTES / 2) this.#send(0);
    // A guest that has ended fails the calls that matter.
    else this.commitAndConfirm().catch(() => undefined);
  }

  /** Settles when the guest has carried the orders out, and all the events that they caused have been read. */
  commitAndConfirm(): Promise<void> {
    // A guest that could guess the id could confirm what it has not read, and so fill the worker's memory.
    const id = randomInt(1, 2 ** 32);
    this.#send(id);
    return new Promise((resolve, reject) =>
      this.#waiting.push({ id, upToBytes: this.#sentBytes, resolve, reject }),
    );
  }

  receive(data: Buffer): void {
    this.#input.add(data);
  }

  /** Gives the next event, once all of it has come. Throws a `ProtocolError`. */
  nextEvent(): RelayEvent | undefined {
    for (let event; (event = decodeRecord(EVENTS, this.#input.bytes));) {
      this.#input.drop(RECORD_HEADER_BYTES + event.bytes.length);
      if (event.kind === 'time') this.#clock = { guestMs: event.value, ownMs: performance.now() };
      else if (event.kind === 'done') this.#confirm(event);
      else return event;
    }
    return undefined;
  }

  /** Stops reading the channel, so that further events wait in the guest and not in the worker's memory. */
  pause(): void {
    this.#socket?.pause();
  }

  resume(): void {
    this.#socket?.resume();
  }

  close(error: TorporError): void {
    this.#socket?.destroy();
    for (const waiting of this.#waiting.splice(0)) waiting.reject(error);
  }

  #send(id: number): void {
    this.order({ kind: 'commit', id });
    const data = Buffer.concat(this.#orders.splice(0));
    this.#sentBytes += data.length;
    this.#socket?.write(data);
  }

  #confirm({ id, bytes }: RelayEvent): void {
    const [waiting] = this.#waiting;
    if (waiting?.id !== id) throw new ProtocolError('a commit was confirmed that was not sent');
    this.#waiting.shift();
    this.#confirmedBytes = waiting.upToBytes;
    const failure = bytes.toString('utf8', 0, LIMITS.errorCharacters / 2);
    if (failure === '') waiting.resolve();
    else waiting.reject(new TorporError('machine_failed', `The guest could not ${failure}.`));
  }
}
