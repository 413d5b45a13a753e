import { type Position, positionKey } from '../../../../schemas/records/position.js';
import { partsOf } from '../../../../src/bus/repositories/requests/parts.js';
import type { Guest } from '../../machines/guest.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import { turnKeyOf } from './returns.js';
import type { Attempt } from './turn.js';

/** Hands a large message to the guest ahead of its turn, a part at a time, so that commands can come between. */
export class Staging {
  #latest: { guest: Guest; name: string; position: Position; sent: number } | undefined;

  constructor(private readonly deps: Pick<ActorServices, 'record'> & BusWith<'parts'>) {}

  /** The message whose parts this guest got last. */
  latestFor(guest: Guest | undefined): Position | undefined {
    return this.#latest?.guest === guest ? this.#latest?.position : undefined;
  }

  /** Sends one part. False if there was none left to send. */
  async sendPart(guest: Guest, { message, attempt }: Attempt): Promise<boolean> {
    const parts = partsOf(message.headers);
    if (!parts) return false;
    const key = turnKeyOf(message);
    const attemptKey = `${positionKey(message.position)} ${attempt}`;
    if (this.#latest?.guest !== guest || this.#latest.name !== attemptKey)
      this.#latest = { guest, name: attemptKey, position: message.position, sent: 0 };
    const index = this.#latest.sent;
    if (index === parts.count) return false;
    const { bus, record } = this.deps;
    const data = Buffer.from(await bus.parts.read(record.name, parts, index)).toString('base64');
    const { isInProgress } = await guest.giveUpIfHung(
      guest.link.request('stage', { key, attempt, index, data }),
      0,
    );
    this.#latest.sent = isInProgress ? parts.count : index + 1;
    return true;
  }
}
