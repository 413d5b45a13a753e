import type { TakeSnapshot } from '../../../../schemas/commands/table.js';
import { endMs, toTime } from '../../../../schemas/values/duration.js';
import { TorporError } from '../../../../schemas/errors.js';
import { isSamePosition, positionKey } from '../../../../schemas/records/position.js';
import { Provenance } from '../../../../schemas/records/provenance.js';
import { type Cause, type SnapshotRecord, snapshotViewOf } from '../../../../schemas/records/vm.js';
import { snapshotTable } from '../../../../src/bus/storage/table.js';
import { combine } from '../../../../src/lifecycle/transitions/change.js';
import { succeeded } from '../../../../src/lifecycle/transitions/requests.js';
import { unchangedFrom } from '../../../../src/lifecycle/history/unchanged.js';
import { snapshotTaken } from '../../../../src/lifecycle/transitions/vm.js';
import { sha256 } from '../../../snapshots/format/manifest.js';
import { leaveForkAlarm } from '../../cleanup/fork-snapshot.js';
import { leaveExpiry } from '../../cleanup/snapshot-deletion.js';
import type { Services } from '../../services.js';
import { hasOpenWork } from '../open-work.js';
import type { Parts } from '../parts.js';

/** A name is given only to a snapshot that is in the store, so any host can fork it as soon as it is known. */
export async function takeSnapshot(
  { bus, hostId, step }: Services,
  parts: Parts,
  body: TakeSnapshot,
  cause: Cause,
): Promise<void> {
  const { ledger, compute, capturing, storing } = parts;
  const name = body.snapshot ?? madeUpName(ledger.name, cause);
  const snapshots = snapshotTable(bus);
  const conflict = new TorporError(
    'conflict',
    `A snapshot named ${name} exists. Delete it, or use another name.`,
  );
  const found = await snapshots.get(name);
  // After a crash the name may be there already, from this same command.
  let snapshot = found && isSamePosition(found.value.takenBy, cause.position) ? found.value : undefined;
  let timings = {};

  if (!snapshot) {
    if (found && !found.value.deletedBy) throw conflict;
    if (compute.status !== 'none') ({ timings } = await capturing.refreshLocal(cause));
    await storing.storeNow();
    await step('snapshot:stored', ledger.name);
    const { uid, template, options, agent, local, family } = ledger.vm;
    const facts = {
      name,
      digest: local.digest,
      vm: ledger.name,
      uid,
      createdAt: new Date().toISOString(),
      template,
      expiresAt: toTime(endMs(Date.now(), body.ttl)),
    };
    snapshot = {
      format: 1,
      ...facts,
      options,
      agent,
      family,
      ...Provenance.parse(ledger.vm),
      forks: body.forks,
      takenBy: cause.position,
      deletedBy: null,
    } satisfies SnapshotRecord;
    if ((await snapshots.put(name, snapshot, found?.revision ?? 0)) === undefined) throw conflict;
    await step('snapshot:named', ledger.name);
  }

  await Promise.all([leaveExpiry(bus, snapshot), leaveForkAlarm(bus, snapshot)]);
  const captured = { host: hostId, pointer: { ...ledger.vm.local, digest: snapshot.digest }, timings, cause };
  await ledger.commit(
    combine(
      snapshotTaken(ledger.vm, captured, name),
      hasOpenWork(parts) ? {} : unchangedFrom(ledger.vm, snapshot.digest),
      succeeded(cause, { snapshot: snapshotViewOf(snapshot) }),
    ),
  );
}

/** The same for the same command, so that a retry after a crash finds it. */
function madeUpName(vm: string, { position }: Cause): string {
  return `${vm.slice(0, 50)}-${sha256(Buffer.from(positionKey(position))).slice(0, 12)}`;
}
