// The version of the streams and records on a bus. Each migration raises it by one.
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import type { Connection } from '../connection/connection.js';
import { Table } from '../storage/table.js';
import type { Revised, SingleRecord } from '../stored.js';
import { existingStreams } from './create-streams.js';
import { STREAM, TABLE } from './definitions.js';

/** The version that this release reads and writes. It is the number of the last migration. */
export const BUS_VERSION = 2;

/** Every release reads this record, so its `format` can never change. */
const VersionRecord = z.object({
  format: z.literal(1),
  version: z.int().min(1),
  /** The migration's lock, set from its start to its end. The process that holds it raises `beat` while it lives. */
  migrator: z.object({ id: z.string(), beat: z.int() }).optional(),
});
export type VersionRecord = z.infer<typeof VersionRecord>;

/** The revision is 0 if the bus has no record. */
export type StoredVersion = Revised<VersionRecord>;

/** The record that the fleet's table keeps under the key `version`. */
export function versionRecord(bus: Connection): SingleRecord<VersionRecord> {
  return new Table(bus, TABLE.fleet, VersionRecord).record('version');
}

/** Undefined if no host has set the bus up. */
export async function readVersion(bus: Connection): Promise<StoredVersion | undefined> {
  // List the streams before reading the record. In the other order, a host could store the record and create
  // TORPOR_COMMANDS between the two reads, and the new bus would look like one of version 1.
  const existing = await existingStreams(bus);
  const stored = existing.has(STREAM.fleet) ? await versionRecord(bus).get() : undefined;
  if (stored) return stored;
  // Version 1 had no record, and TORPOR_COMMANDS was the first stream that it created.
  return existing.has('TORPOR_COMMANDS') ? { value: { format: 1, version: 1 }, revision: 0 } : undefined;
}

/** Says why this release cannot use a bus that has this record. Undefined if it can. */
export function mismatchOf({ version, migrator }: VersionRecord): TorporError | undefined {
  if (version === BUS_VERSION && !migrator) return undefined;
  const needed = `this release of Torpor needs version ${BUS_VERSION}`;
  if (version >= BUS_VERSION) {
    const state = version > BUS_VERSION ? `is at version ${version}` : 'is being migrated by a later release';
    return new TorporError('incompatible', `The bus ${state}, and ${needed}. Upgrade Torpor here.`);
  }
  const remedy = migrator
    ? 'A migration has begun. If it was interrupted, run "torpor migrate" again.'
    : 'Stop the hosts of the earlier release, and run "torpor migrate". "torpor up" does that for its own bus.';
  return new TorporError('incompatible', `The bus is at version ${version}, and ${needed}. ${remedy}`);
}

/** Says why this release cannot use the bus as it is now. Undefined if it can, or if the bus is empty. */
export async function findMismatch(bus: Connection): Promise<TorporError | undefined> {
  const stored = await readVersion(bus);
  return stored && mismatchOf(stored.value);
}

/**
 * Throws `incompatible` if the bus is behind or ahead of this release. A host checks that as it starts, so call this
 * in any other process that reads records straight from the bus.
 */
export async function requireBusVersion(bus: Connection): Promise<void> {
  const mismatch = await findMismatch(bus);
  if (mismatch) throw mismatch;
}
