// When the inbox yields a return, finds the original message to deliver in its place.
// src/lifecycle/transitions/asides.ts explains returns.
import { positionKey } from '../../../../schemas/records/position.js';
import type { Aside } from '../../../../schemas/records/vm.js';
import { causeOf, type Message } from '../../../../src/bus/stored.js';
import type { ActorServices } from '../actor-services.js';

/** Names a message to its guest. A return has the key of the message that it stands for. */
export function turnKeyOf({ position, firstPosition = position }: Message): string {
  return positionKey(firstPosition);
}

export class Returns {
  readonly #resolved = new WeakMap<Message, Message>();

  constructor(private readonly deps: Pick<ActorServices, 'inbox' | 'record'>) {}

  /** Any other message is returned as it is. */
  async resolve(stored: Message): Promise<Message> {
    const aside = this.#resolved.has(stored) ? undefined : this.asideOf(stored);
    const first = aside && (await this.deps.inbox.at(aside.position));
    if (first)
      this.#resolved.set(stored, { ...first, position: stored.position, firstPosition: first.position });
    return this.#resolved.get(stored) ?? stored;
  }

  /** How many times the message has come back, counting this time. It is 0 for a message that is not a return. */
  countAt(message: Message): number {
    const aside = this.asideOf(message);
    return aside ? aside.returns.indexOf(message.position.seq) + 1 : 0;
  }

  /** The record's entry, if this message is a return. */
  asideOf(message: Message): Aside | undefined {
    const { asides } = this.deps.record.liveVm ?? {};
    return asides?.find(
      ({ id, returns }) => returns.includes(message.position.seq) && id === causeOf(message).id,
    );
  }
}
