import type { Bus } from '../../../../src/bus/bus.js';
import { causeOf, type Message } from '../../../../src/bus/stored.js';
import { positionKey } from '../../../../schemas/records/position.js';
import { CALL_PREFIX } from '../agent-calls/call-ids.js';

/**
 * Has some host look at the VM whose agent sent this message, as it may be asleep and waiting for the reply. Call it
 * after the reply is stored, and before the message leaves the inbox, so that a crash can only repeat it.
 */
export async function tellCaller(bus: Pick<Bus, 'vms' | 'wakeUps'>, message: Message): Promise<void> {
  const { id, sender } = causeOf(message);
  if (sender?.type !== 'vm' || !id.startsWith(CALL_PREFIX)) return;
  const caller = (await bus.vms.get(sender.id))?.value;
  // A later claim voids the wake-up, but then that owner finds the reply by itself.
  if (caller) await bus.wakeUps.nudgeVm(caller.name, caller.epoch, positionKey(message.position));
}
