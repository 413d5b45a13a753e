import type { Cause } from '../../../../schemas/records/cause.js';
import { orderOf, type Position } from '../../../../schemas/records/position.js';
import { causeOf, type Message } from '../../../../src/bus/stored.js';
import { openAsides } from '../../../../src/lifecycle/transitions/asides.js';
import { wasAnswered } from '../../../../src/lifecycle/transitions/messages.js';
import type { ActorServices } from '../actor-services.js';
import type { Answers } from './answers.js';
import type { Returns } from './returns.js';

interface CancellableDeps extends Pick<ActorServices, 'inbox' | 'record'> {
  answers: Pick<Answers, 'isCancellable'>;
  returns: Returns;
}

/**
 * The message that a `vm.cancel` means, among those that were sent before it. Without `id` that is the one in progress
 * or next in the inbox, and only if there is none the oldest that is set aside.
 */
export async function findCancellable(
  { answers, inbox, record, returns }: CancellableDeps,
  id: string | undefined,
  cancel: Cause,
): Promise<Message | undefined> {
  const ifCancellable = async (position: Position): Promise<Message | undefined> => {
    const stored = await inbox.at(position);
    const message = stored && (await returns.resolve(stored));
    return message && (await answers.isCancellable(message, cancel)) ? message : undefined;
  };
  const asides = openAsides(record.value).filter((aside) => aside.id === (id ?? aside.id));
  for await (const message of inbox.all()) {
    if (message.position.seq > orderOf(cancel)) break;
    const own = causeOf(message).id;
    const isRepeat = !returns.asideOf(message) && asides.some((aside) => aside.id === own);
    if (wasAnswered(record.value, message.position) || isRepeat || own !== (id ?? own)) continue;
    const found = await ifCancellable(message.position);
    if (found) return found;
  }
  for (const { position } of asides) {
    const found = await ifCancellable(position);
    if (found) return found;
  }
  return undefined;
}
