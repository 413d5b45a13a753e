import type { TorporError } from '../../../schemas/errors.js';
import type { Bus } from '../../../src/bus/bus.js';
import { isHeld, keepDeadLetter, replyWithError } from '../../../src/bus/repositories/dead-letters.js';
import { publishEvent } from '../../../src/bus/repositories/events.js';
import { causeOf, deleteMessage, type Message } from '../../../src/bus/storage/messages.js';
import { STREAM } from '../../../src/bus/streams/definitions.js';
import { notice } from '../../../src/lifecycle/transitions/change.js';

/** Ends a message that no VM's owner will take: it gets a dead letter, an event and an error as its reply. */
export async function refuseMessage(
  bus: Bus,
  vm: string,
  message: Message,
  error: TorporError,
): Promise<void> {
  const cause = causeOf(message);
  const refusal = { vm, uid: null, cause, error: error.toJSON(), attempts: 0 };
  const letter = await keepDeadLetter(bus, message, refusal);
  const data = { uid: null, id: cause.id, code: error.code, attempts: 0, letter };
  await publishEvent(bus, notice({ kind: 'message.deadlettered', data }, vm, cause));
  await replyWithError(bus, refusal);
  if (!(await isHeld(bus, vm, message.position)))
    await deleteMessage(bus, STREAM.inbox, message.position.seq);
}
