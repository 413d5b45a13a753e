import type { CancelMessage } from '../../../../schemas/commands/table.js';
import { TorporError } from '../../../../schemas/errors.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import { isSamePosition, orderOf, positionKey } from '../../../../schemas/records/position.js';
import type { Cause } from '../../../../schemas/records/vm.js';
import { replyWithError } from '../../../../src/bus/repositories/dead-letters.js';
import { causeOf, type Message } from '../../../../src/bus/storage/messages.js';
import { Outcome } from '../../../../src/bus/repositories/outcomes.js';
import { combine } from '../../../../src/lifecycle/transitions/change.js';
import {
  failedAttempts,
  messageCancelled,
  messageDone,
  succeeded,
  wasAnswered,
} from '../../../../src/lifecycle/transitions/requests.js';
import type { Services } from '../../services.js';
import type { Parts } from '../parts.js';

/** This reply header names the cancel, so that a later cancel skips the message while it is still in the inbox. */
const CANCELLED_BY = 'Torpor-Cancelled-By';

/** The sender gets the error `cancelled`, and no dead letter is kept. A sleeping VM is not woken for it. */
export async function cancelMessage(
  services: Services,
  parts: Parts,
  { id }: CancelMessage,
  cause: Cause,
): Promise<void> {
  const { ledger, lanes, inbox } = parts;
  const message = await findUnanswered(services, parts, id, cause);
  if (!message) return ledger.commit(succeeded(cause, { message: null }));

  const { position } = message;
  const isInProgress = inbox.turn !== undefined && isSamePosition(inbox.turn.message.position, position);
  const refusal = {
    ...{ vm: ledger.name, uid: ledger.vm.uid, cause: causeOf(message) },
    error: new TorporError('cancelled', 'The message was cancelled.').toJSON(),
    attempts: failedAttempts(ledger.record, position) + Number(isInProgress),
  };
  await replyWithError(services.bus, refusal, [[CANCELLED_BY, positionKey(cause.position)]]);
  // A lost host's answer can have come first. The command then comes up again, and passes over this message.
  if (await inbox.hasOwnReply(message)) return;
  await services.step('cancel:replied', ledger.name);
  inbox.abandon(position);
  const head = await inbox.storedBy(position.seq);
  const moved = head && isSamePosition(head.position, position) ? messageDone(ledger.record, position) : {};
  await ledger.commit(combine(moved, messageCancelled(ledger.vm, causeOf(message), cause)));
  await lanes.inbox.remove(message);
}

/** Only a message that was sent before the command. After a crash it has its reply already, from this command. */
async function findUnanswered(
  { bus }: Services,
  { ledger, lanes }: Parts,
  id: string | undefined,
  cause: Cause,
): Promise<Message | undefined> {
  for await (const message of lanes.inbox.all()) {
    if (message.position.seq > orderOf(cause)) break;
    const own = causeOf(message);
    if (wasAnswered(ledger.record, message.position) || own.id !== (id ?? own.id)) continue;
    const standing = await new Outcome(bus, 'reply', ledger.name, own).standing();
    const isCancelled = standing?.isOwn && headerValue(standing.headers, HEADER.error) === 'cancelled';
    const by = headerValue(standing?.headers ?? [], CANCELLED_BY) ?? positionKey(cause.position);
    if (!standing || (isCancelled && by === positionKey(cause.position))) return message;
  }
  return undefined;
}
