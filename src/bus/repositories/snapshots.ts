// OLD-API
// A deleted snapshot's record stays, but its options do not.
import type { ExpiryRecord } from '../../../schemas/records/agent.js';
import { HEADER, headerValue } from '../../../schemas/values/headers.js';
import { DEFAULT_OPTIONS } from '../../../schemas/values/options.js';
import { positionKey } from '../../../schemas/records/position.js';
import { provenanceOf } from '../../../schemas/records/provenance.js';
import type { SnapshotRecord } from '../../../schemas/records/vm.js';
import type { Bus } from '../bus.js';
import { append, eachMessage, encodeJson } from '../storage/messages.js';
import { STREAM } from '../streams/definitions.js';
import { PREFIX, subjects } from '../streams/subjects.js';
import { type Revised, snapshotTable } from '../storage/table.js';

/** How long a deleted snapshot stays whole for a request that was sent before the delete. Collection waits as long. */
const GRACE_MS = 3_600_000;
/** Where more requests than this are queued, one of them is taken to name the snapshot. */
const MOST_READ = 64;

/** At once, unless a queued request may still need the options. */
export async function emptyWhenUnused(bus: Bus, record: Revised<SnapshotRecord>): Promise<void> {
  if (record.value.isEmptied) return;
  const untilMs = (record.value.deletedBy?.timeUs ?? 0) / 1000 + GRACE_MS;
  if (Date.now() < untilMs && (await mayBeNamed(bus, record.value.name)))
    await leaveSnapshotAlarm(bus, record.value, untilMs);
  else await emptySnapshot(bus, record);
}

/** If the record has changed since, its name is another snapshot's, or it is empty already. */
export async function emptySnapshot(bus: Bus, { value, revision }: Revised<SnapshotRecord>): Promise<void> {
  const emptied = { ...value, ...provenanceOf({}), options: DEFAULT_OPTIONS, isEmptied: true };
  if (!value.isEmptied) await snapshotTable(bus).put(value.name, emptied, revision);
}

/** Has some host look at the snapshot at that time: to delete it, or if it is deleted, to empty it. */
export async function leaveSnapshotAlarm(
  bus: Bus,
  { name, takenBy }: SnapshotRecord,
  atMs: number,
  condition: Pick<ExpiryRecord, 'ifUnforked'> = {},
): Promise<void> {
  const expiry: ExpiryRecord = { format: 1, snapshot: name, takenBy, atMs, ...condition };
  await append(
    bus,
    subjects.expiry,
    encodeJson(expiry),
    [],
    `expiry-${positionKey(takenBy)}-${atMs}-${condition.ifUnforked ?? ''}`,
  );
}

/** Whether a queued request may start from the snapshot. A command moves from the first stream to the second. */
async function mayBeNamed(bus: Bus, name: string): Promise<boolean> {
  for (const stream of [STREAM.inbox, STREAM.control]) {
    if ((await bus.call(() => bus.jsm.streams.info(stream))).state.messages > MOST_READ) return true;
    for await (const { subject, headers, data } of eachMessage(bus, stream, '>')) {
      const isNamed = subject.startsWith(PREFIX.inbox)
        ? headerValue(headers, HEADER.snapshot) === name
        : subject !== 'snapshot.delete' && Buffer.from(data).includes(JSON.stringify(name));
      if (isNamed) return true;
    }
  }
  return false;
}
