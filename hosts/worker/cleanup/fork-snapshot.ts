// Deletes a snapshot that was taken only for some forks, once the last of them is deleted.
import { hasCode } from '../../../schemas/errors.js';
import { type Position, positionKey } from '../../../schemas/records/position.js';
import type { SnapshotRecord } from '../../../schemas/records/snapshot.js';
import { SYSTEM } from '../../../schemas/values/sender.js';
import type { Bus } from '../../../src/bus/bus.js';
import { deleteSnapshot, type DeletionBus } from './snapshot-deletion.js';

type ForkBus = DeletionBus & Pick<Bus, 'results'>;

/** A fork whose create has no result after this long is no longer waited for. */
const CREATE_WAIT_MS = 3_600_000;

/** Schedules a check for forks that are never created, as when their client dies after the snapshot. */
export async function scheduleForkCheck(bus: Pick<Bus, 'wakeUps'>, snapshot: SnapshotRecord): Promise<void> {
  const atMs = Date.parse(snapshot.createdAt) + CREATE_WAIT_MS;
  if (snapshot.forks) await bus.wakeUps.scheduleSnapshot(snapshot, atMs, { ifUnforked: true });
}

/** Call once a fork's record says that it is deleted. A snapshot that was not taken for forks stays. */
export async function deleteIfUnforked(bus: ForkBus, name: string): Promise<void> {
  const snapshot = (await bus.snapshots.get(name))?.value;
  if (!snapshot?.forks || snapshot.deletedBy) return;
  // The creates are checked first, because a fork is in the index before its create has a result.
  if (await awaitsCreate(bus, snapshot)) return;
  for await (const fork of bus.forks.entries(snapshot.family ?? snapshot.uid, snapshot.uid))
    if (fork.state !== 'deleted' && fork.parent.snapshot === snapshot.name) return;
  const cause = { id: 'last-fork', position: madeUpDeletePosition(snapshot), sender: SYSTEM };
  await deleteSnapshot(bus, snapshot.name, cause).catch((error: unknown) => {
    if (!hasCode(error, 'not_found')) throw error;
  });
}

/** The position of a delete that a host decides on, and that no stored command causes. It has the present time. */
export function madeUpDeletePosition({ takenBy }: SnapshotRecord): Position {
  return { seq: takenBy.seq, timeUs: Date.now() * 1000 };
}

/** The request id of each fork's `vm.create`. A name can be used again, so `vm.fork` does not rely on that alone. */
export function createIdOf({ name, forkOptions, takenBy }: SnapshotRecord): string {
  return forkOptions ? `fork-${positionKey(takenBy)}` : name;
}

async function awaitsCreate(bus: ForkBus, snapshot: SnapshotRecord): Promise<boolean> {
  const { forks = [], createdAt } = snapshot;
  if (Date.now() - Date.parse(createdAt) >= CREATE_WAIT_MS) return false;
  const results = await Promise.all(forks.map((vm) => bus.results.find(vm, createIdOf(snapshot))));
  return results.includes(undefined);
}
