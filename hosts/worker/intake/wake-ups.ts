// A wake-up is a message that the bus holds back until it is due, and then gives to any one host. It is for a sleeping
// VM's timer, a snapshot's expiry, or the second cleanup of a deleted VM.
import { hasCode } from '../../../schemas/errors.js';
import type { Bus } from '../../../src/bus/bus.js';
import type { Message } from '../../../src/bus/stored.js';
import { freeVmData } from '../cleanup/deleted-vm.js';
import { freeFamilyIfGone } from '../cleanup/family.js';
import { deleteIfUnforked } from '../cleanup/fork-snapshot.js';
import { expireSnapshot } from '../cleanup/snapshot-deletion.js';
import type { Dispatcher } from './dispatcher.js';

/** A wake-up comes back at least this often, so that it can be dropped if its VM has had a new owner. */
const REVIEW_MS = 6 * 3_600_000;

/** Returns whether to acknowledge the wake-up, or for how many milliseconds the bus should hold it back. */
export async function onWakeUp(
  { bus, dispatcher }: { bus: Bus; dispatcher: Pick<Dispatcher, 'ensureOwner'> },
  message: Message,
): Promise<boolean | number> {
  let wakeUp;
  try {
    wakeUp = bus.wakeUps.decode(message);
  } catch (error) {
    // An unreadable wake-up is dropped, unless a later release wrote it: an upgraded host can handle that one.
    return !hasCode(error, 'incompatible');
  }
  // Every claim raises the VM's epoch, and so cancels the earlier wake-ups.
  if ('vm' in wakeUp && ((await bus.vms.get(wakeUp.vm))?.value.epoch ?? Infinity) > wakeUp.epoch) return true;
  const leftMs = Math.ceil(wakeUp.atMs - Date.now());
  if (leftMs > 0) return Math.min(leftMs, REVIEW_MS);
  if ('vm' in wakeUp) return dispatcher.ensureOwner(wakeUp.vm);
  if ('uid' in wakeUp) {
    await freeVmData(bus, wakeUp.uid);
    await freeFamilyIfGone(bus, { vm: wakeUp.name, uid: wakeUp.uid, family: wakeUp.family });
  } else {
    await (wakeUp.ifUnforked ? deleteIfUnforked(bus, wakeUp.snapshot) : expireSnapshot(bus, wakeUp));
  }
  return true;
}
