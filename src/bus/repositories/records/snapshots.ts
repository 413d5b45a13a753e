import { provenanceOf } from '../../../../schemas/records/provenance.js';
import { SnapshotRecord } from '../../../../schemas/records/snapshot.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import { DEFAULT_OPTIONS } from '../../../../schemas/values/options.js';
import type { Connection } from '../../connection/connection.js';
import type { Streams } from '../../storage/stream.js';
import { Table } from '../../storage/table.js';
import type { Revised } from '../../stored.js';
import { TABLE } from '../../streams/definitions.js';
import { PREFIX } from '../../streams/subjects.js';
import type { WakeUps } from './wake-ups.js';

/** How long a deleted snapshot keeps its options for a request sent before the delete. Garbage collection waits too. */
const GRACE_MS = 3_600_000;
/** A longer queue is not searched, and is assumed to hold a request that names the snapshot. */
const MAX_SEARCHED = 64;

/** The record of each named snapshot. A deleted snapshot's record stays, but is emptied of its options. */
export class Snapshots extends Table<SnapshotRecord> {
  constructor(
    bus: Connection,
    private readonly streams: Pick<Streams, 'inbox' | 'control'>,
    private readonly wakeUps: WakeUps,
  ) {
    super(bus, TABLE.snapshots, SnapshotRecord);
  }

  /** Empties a deleted snapshot's record now, or after the grace period if a queued request may need its options. */
  async emptyWhenUnused(record: Revised<SnapshotRecord>): Promise<void> {
    if (record.value.isEmptied) return;
    const untilMs = (record.value.deletedBy?.timeUs ?? 0) / 1000 + GRACE_MS;
    if (Date.now() < untilMs && (await this.#mayBeRequested(record.value.name)))
      await this.wakeUps.scheduleSnapshot(record.value, untilMs);
    else await this.empty(record);
  }

  /** A conflict is ignored: it means that another snapshot has the name now, or that the record is empty already. */
  async empty({ value, revision }: Revised<SnapshotRecord>): Promise<void> {
    const emptied = {
      ...value,
      ...provenanceOf({}),
      options: DEFAULT_OPTIONS,
      forkOptions: undefined,
      isEmptied: true,
    };
    if (!value.isEmptied) await this.put(value.name, emptied, revision);
  }

  /** Whether a queued request may name the snapshot. The inbox is read first, as commands move from there to control. */
  async #mayBeRequested(name: string): Promise<boolean> {
    for (const stream of [this.streams.inbox, this.streams.control]) {
      if ((await stream.info()).state.messages > MAX_SEARCHED) return true;
      for await (const { subject, headers, data } of stream.each('>')) {
        const isNamed = subject.startsWith(PREFIX.inbox)
          ? headerValue(headers, HEADER.snapshot) === name
          : subject !== 'snapshot.delete' && Buffer.from(data).includes(JSON.stringify(name));
        if (isNamed) return true;
      }
    }
    return false;
  }
}
