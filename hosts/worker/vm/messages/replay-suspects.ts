import { type Position, positionKey } from '../../../../schemas/records/position.js';
import type { Guest } from '../../machines/guest.js';
import type { Turn } from './turn.js';

/** A machine that stops this soon after a replay, with nothing else done, may have been stopped by that message. */
const SUSPECT_MS = 10_000;

/**
 * Counts the machines lost to each replayed message, or a message that kills its machine would be replayed for ever.
 * The record has room only for the attempts at the first message without a reply.
 */
export class ReplaySuspects {
  readonly #losses = new Map<string, number>();
  #last: { turn: Turn; atMs: number } | undefined;

  finished(turn: Turn): void {
    this.#last = turn.isReplay ? { turn, atMs: performance.now() } : undefined;
  }

  blame({ message }: Turn): void {
    this.#losses.set(positionKey(message.position), this.lossesTo(message.position) + 1);
  }

  /** Blames the latest replay for a machine that was lost between messages. */
  blameLast(guest: Guest | undefined): void {
    const last = this.#last;
    if (last && last.turn.guest === guest && performance.now() - last.atMs < SUSPECT_MS)
      this.blame(last.turn);
  }

  lossesTo(position: Position): number {
    return this.#losses.get(positionKey(position)) ?? 0;
  }
}
