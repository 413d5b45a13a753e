// Deletes a named snapshot, by a command or at its `ttl`. Only the name goes: VMs that use it refer to its digest.
import type { ExpiryRecord } from '../../../schemas/records/agent.js';
import type { Cause } from '../../../schemas/records/cause.js';
import { isSamePosition } from '../../../schemas/records/position.js';
import { type SnapshotRecord, snapshotViewOf } from '../../../schemas/records/snapshot.js';
import { SYSTEM } from '../../../schemas/values/sender.js';
import type { Snapshot } from '../../../schemas/values/views.js';
import type { Bus } from '../../../src/bus/bus.js';
import type { Revised } from '../../../src/bus/stored.js';
import { notice } from '../../../src/lifecycle/transitions/change.js';
import { unknownSnapshot } from '../templates/origins.js';
import { type FamilyBus, freeFamilyIfGone, hasFamilyEffects } from './family.js';

export type DeletionBus = FamilyBus & Pick<Bus, 'events' | 'wakeUps'>;

export async function scheduleExpiry(bus: Pick<Bus, 'wakeUps'>, snapshot: SnapshotRecord): Promise<void> {
  if (snapshot.expiresAt !== undefined)
    await bus.wakeUps.scheduleSnapshot(snapshot, Date.parse(snapshot.expiresAt));
}

/** Marks the snapshot as deleted, and publishes the event. It is safe to repeat with the same cause. */
export async function deleteSnapshot(bus: DeletionBus, name: string, cause: Cause): Promise<Snapshot> {
  for (;;) {
    const record = await bus.snapshots.get(name);
    const deletedBy = record?.value.deletedBy;
    if (!record || (deletedBy && !isSamePosition(deletedBy, cause.position))) throw unknownSnapshot(name);
    if (deletedBy) return publishAndCleanUp(bus, record, cause).then(() => snapshotViewOf(record.value));
    await bus.snapshots.put(name, { ...record.value, deletedBy: cause.position }, record.revision);
  }
}

/** An expiry counts as a delete sent at `atMs`, so a fork that was requested earlier still finds the snapshot. */
export async function expireSnapshot(bus: DeletionBus, expiry: ExpiryRecord): Promise<void> {
  const { snapshot: name, takenBy, atMs } = expiry;
  const position = { seq: takenBy.seq, timeUs: atMs * 1000 };
  for (;;) {
    const record = await bus.snapshots.get(name);
    if (!record || !isSamePosition(record.value.takenBy, takenBy)) return;
    const { deletedBy } = record.value;
    if (deletedBy && isSamePosition(deletedBy, position))
      return publishAndCleanUp(bus, record, { id: 'ttl', position, sender: SYSTEM });
    if (deletedBy) return bus.snapshots.empty(record).then(() => freeFamilyIfGone(bus, record.value));
    await bus.snapshots.put(name, { ...record.value, deletedBy: position }, record.revision);
  }
}

async function publishAndCleanUp(
  bus: DeletionBus,
  record: Revised<SnapshotRecord>,
  cause: Cause,
): Promise<void> {
  const { name, digest } = record.value;
  const data = { snapshot: name, digest };
  await bus.events.publish(notice({ kind: 'snapshot.deleted', data }, name, cause));
  await bus.snapshots.emptyWhenUnused(record);
  // Freeing the family's effects can need a long search, so it is left to a wake-up, which no command waits for.
  if ((await hasFamilyEffects(bus, record.value)) && (await bus.snapshots.get(name))?.value.isEmptied)
    await bus.wakeUps.scheduleSnapshot(record.value, Date.now());
}
