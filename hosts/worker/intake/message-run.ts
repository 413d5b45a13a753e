import type { Bus } from '../../../src/bus/bus.js';
import type { Message } from '../../../src/bus/stored.js';

/**
 * The latest unbroken run of sequences in the inbox's stream that this host has seen arrive as messages. An owner need
 * not look for commands there. The run ends at a command, and at any arrival that another host gets.
 */
export class MessageRun {
  #fromSeq = 0;
  #toSeq = 0;

  constructor(private readonly bus: Pick<Bus, 'inbox' | 'isCluster' | 'on'>) {
    // A server that has restarted may have lost its tail, and give those sequences to commands.
    bus.on('reconnect', () => (this.#fromSeq = this.#toSeq = 0));
  }

  /** Call for each arrival from the inbox's stream, as it comes. */
  note(arrival: Message): void {
    const { seq } = arrival.position;
    // A cluster can lose its tail while this connection stays up.
    if (this.bus.isCluster || this.bus.inbox.nameOf(arrival) === undefined) return;
    if (seq !== this.#toSeq) this.#fromSeq = seq;
    this.#toSeq = seq + 1;
  }

  /** Whether every sequence from `fromSeq` until just before `toSeq` is known to be a message's. */
  covers(fromSeq: number, toSeq: number): boolean {
    return this.#fromSeq <= fromSeq && toSeq <= this.#toSeq;
  }
}
