import type { TorporError } from '../../../schemas/errors.js';
import type { Bus } from '../../../src/bus/bus.js';
import { causeOf, type Message } from '../../../src/bus/stored.js';
import { notice } from '../../../src/lifecycle/transitions/change.js';
import { tellCaller } from '../vm/messages/tell-caller.js';

/** Ends a message that no VM's owner will take: it gets a dead letter, an event and an error as its reply. */
export async function refuseMessage(
  bus: Pick<Bus, 'deadLetters' | 'events' | 'inbox' | 'replies' | 'senders' | 'vms' | 'wakeUps'>,
  vm: string,
  message: Message,
  error: TorporError,
): Promise<void> {
  const identified = await bus.senders.identify(message);
  const cause = causeOf(identified);
  const refusal = { vm, uid: null, cause, error: error.toJSON(), attempts: 0 };
  const letter = await bus.deadLetters.keep(message, refusal);
  const data = { uid: null, id: cause.id, code: error.code, attempts: 0, letter };
  await bus.events.publish(notice({ kind: 'message.deadlettered', data }, vm, cause));
  await bus.replies.refuse(refusal);
  await tellCaller(bus, identified);
  if (!(await bus.deadLetters.isHeld(vm, message.position))) await bus.inbox.delete(message.position.seq);
}
