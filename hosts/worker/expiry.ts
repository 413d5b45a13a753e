// A snapshot's `ttl`.
import type { ExpiryRecord } from '../../schemas/agent-records.js';
import { isSamePosition, positionKey } from '../../schemas/position.js';
import type { SnapshotRecord } from '../../schemas/records.js';
import type { Bus } from '../../src/bus/bus.js';
import { publishEvent } from '../../src/bus/events.js';
import { append, encodeJson } from '../../src/bus/messages.js';
import { subjects } from '../../src/bus/subjects.js';
import { snapshotTable } from '../../src/bus/table.js';
import { notice } from '../../src/lifecycle/change.js';

export async function leaveExpiry(bus: Bus, { name, takenBy, expiresAt }: SnapshotRecord): Promise<void> {
  if (expiresAt === undefined) return;
  const expiry: ExpiryRecord = { format: 1, snapshot: name, takenBy, atMs: Date.parse(expiresAt) };
  await append(bus, subjects.expiry, encodeJson(expiry), [], `expiry-${positionKey(takenBy)}`);
}

/** It counts as a delete that was sent at that time, so a fork that was asked for earlier still finds it. */
export async function expireSnapshot(
  bus: Bus,
  { snapshot: name, takenBy, atMs }: ExpiryRecord,
): Promise<void> {
  const [snapshots, position] = [snapshotTable(bus), { seq: takenBy.seq, timeUs: atMs * 1000 }];
  for (;;) {
    const record = await snapshots.get(name);
    if (!record || !isSamePosition(record.value.takenBy, takenBy)) return;
    const { deletedBy, digest } = record.value;
    if (deletedBy && !isSamePosition(deletedBy, position)) return;
    if (deletedBy)
      return publishEvent(
        bus,
        notice({ kind: 'snapshot.deleted', data: { snapshot: name, digest } }, name, { id: 'ttl', position }),
      );
    await snapshots.put(name, { ...record.value, deletedBy: position }, record.revision);
  }
}
