// Deletes a named snapshot, by a command or at its `ttl`. Only the name goes: VMs that use it refer to its digest.
import type { ExpiryRecord } from '../../../schemas/records/agent.js';
import { isSamePosition } from '../../../schemas/records/position.js';
import { type Cause, type SnapshotRecord, snapshotViewOf } from '../../../schemas/records/vm.js';
import type { Snapshot } from '../../../schemas/values/views.js';
import type { Bus } from '../../../src/bus/bus.js';
import { publishEvent } from '../../../src/bus/repositories/events.js';
import {
  emptySnapshot,
  emptyWhenUnused,
  leaveSnapshotAlarm,
} from '../../../src/bus/repositories/snapshots.js';
import { type Revised, snapshotTable } from '../../../src/bus/storage/table.js';
import { notice } from '../../../src/lifecycle/transitions/change.js';
import { freeFamilyIfGone, hasFamilyEffects } from './family.js';
import { unknownSnapshot } from '../templates/origins.js';

export async function scheduleExpiry(bus: Bus, snapshot: SnapshotRecord): Promise<void> {
  if (snapshot.expiresAt !== undefined)
    await leaveSnapshotAlarm(bus, snapshot, Date.parse(snapshot.expiresAt));
}

/** This is safe to repeat with the same cause. */
export async function deleteSnapshot(bus: Bus, name: string, cause: Cause): Promise<Snapshot> {
  const snapshots = snapshotTable(bus);
  for (;;) {
    const record = await snapshots.get(name);
    const deletedBy = record?.value.deletedBy;
    if (!record || (deletedBy && !isSamePosition(deletedBy, cause.position))) throw unknownSnapshot(name);
    if (deletedBy) return finish(bus, record, cause).then(() => snapshotViewOf(record.value));
    await snapshots.put(name, { ...record.value, deletedBy: cause.position }, record.revision);
  }
}

/** An expiry counts as a delete sent at `atMs`, so a fork that was requested earlier still finds the snapshot. */
export async function expireSnapshot(
  bus: Bus,
  { snapshot: name, takenBy, atMs }: ExpiryRecord,
): Promise<void> {
  const snapshots = snapshotTable(bus);
  const position = { seq: takenBy.seq, timeUs: atMs * 1000 };
  for (;;) {
    const record = await snapshots.get(name);
    if (!record || !isSamePosition(record.value.takenBy, takenBy)) return;
    const { deletedBy } = record.value;
    if (deletedBy && isSamePosition(deletedBy, position)) return finish(bus, record, { id: 'ttl', position });
    if (deletedBy) return emptySnapshot(bus, record).then(() => freeFamilyIfGone(bus, record.value));
    await snapshots.put(name, { ...record.value, deletedBy: position }, record.revision);
  }
}

async function finish(bus: Bus, record: Revised<SnapshotRecord>, cause: Cause): Promise<void> {
  const { name, digest } = record.value;
  await publishEvent(
    bus,
    notice({ kind: 'snapshot.deleted', data: { snapshot: name, digest } }, name, cause),
  );
  await emptyWhenUnused(bus, record);
  // The search for the rest of its family can be long, so it is left to a wake-up, which no command waits for.
  if ((await hasFamilyEffects(bus, record.value)) && (await snapshotTable(bus).get(name))?.value.isEmptied)
    await leaveSnapshotAlarm(bus, record.value, Date.now());
}
export { scheduleExpiry as leaveExpiry }; // SHIM
