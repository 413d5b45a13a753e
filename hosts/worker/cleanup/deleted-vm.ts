// Frees what a deleted VM had on the bus besides its record. A write that a lost host had already sent can arrive after
// the cleanup, and no compare-and-set refuses it, so a wake-up makes some host free the same data once more.
import type { DeletedRecord } from '../../../schemas/records/agent.js';
import type { Bus } from '../../../src/bus/bus.js';

/** By default nats-server closes a silent connection within 6 minutes, and nothing can arrive on it afterwards. */
const LATE_WRITE_MS = 600_000;

/** Frees the VM's own effects, signals, waits and log. Its family's effects stay, as a snapshot may be forked later. */
export async function freeVmData(bus: Pick<Bus, 'effects' | 'signals' | 'logs'>, uid: string): Promise<void> {
  await Promise.all([bus.effects.deleteAll(uid), bus.signals.deleteAll(uid), bus.logs.deleteAll(uid)]);
}

export async function scheduleSecondCleanup(
  bus: Pick<Bus, 'wakeUps'>,
  deleted: Pick<DeletedRecord, 'name' | 'uid' | 'family'>,
): Promise<void> {
  await bus.wakeUps.scheduleDeletedVm(deleted, Date.now() + LATE_WRITE_MS);
}
