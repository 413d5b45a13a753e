// Captures a VM under a name, for `snapshot.take` and `vm.fork`.
import { TorporError } from '../../../../../schemas/errors.js';
import type { Timings } from '../../../../../schemas/events/events.js';
import type { Cause } from '../../../../../schemas/records/cause.js';
import { isSamePosition } from '../../../../../schemas/records/position.js';
import { Provenance } from '../../../../../schemas/records/provenance.js';
import type { SnapshotRecord } from '../../../../../schemas/records/snapshot.js';
import { endMs, toTime } from '../../../../../schemas/values/duration.js';
import type { Bus } from '../../../../../src/bus/bus.js';
import type { Change } from '../../../../../src/lifecycle/transitions/change.js';
import { unchangedFrom } from '../../../../../src/lifecycle/transitions/unchanged.js';
import { scheduleForkCheck } from '../../../cleanup/fork-snapshot.js';
import { scheduleExpiry } from '../../../cleanup/snapshot-deletion.js';
import type { ActorServices } from '../../actor-services.js';
import type { VmMachine } from '../../machine/machine.js';
import type { OpenWork } from '../../open-work.js';
import type { UpToDateDeps } from '../up-to-date.js';

export interface NameSnapshotDeps extends UpToDateDeps, Pick<ActorServices, 'hostId' | 'step'> {
  machine: Pick<VmMachine, 'status' | 'wake' | 'capturer' | 'uploader'>;
  bus: Pick<Bus, 'snapshots' | 'wakeUps'>;
  openWork: Pick<OpenWork, 'exists'>;
}

interface Naming {
  name: string;
  /** The record that has the name now. */
  found: Awaited<ReturnType<Bus['snapshots']['get']>>;
  ttl: string | undefined;
  cause: Cause;
}

/**
 * Captures the VM if it is awake, and writes the snapshot's record. `beforeNaming` is called between the two, and gives
 * the fields that depend on the command. After a crash, the record that this same command wrote is returned.
 */
export async function nameSnapshot(
  { bus, step, record, machine }: NameSnapshotDeps,
  { name, found, ttl, cause }: Naming,
  beforeNaming: () => Promise<Pick<SnapshotRecord, 'forks' | 'forkOptions' | 'storingOn'>>,
): Promise<{ snapshot: SnapshotRecord; timings: Timings }> {
  const conflict = new TorporError(
    'conflict',
    `A snapshot named ${name} exists. Delete it, or use another name.`,
  );
  if (found && isSamePosition(found.value.takenBy, cause.position))
    return { snapshot: found.value, timings: {} };
  if (found && !found.value.deletedBy) throw conflict;

  const timings = machine.status === 'none' ? {} : (await machine.capturer.refreshLocal(cause)).timings;
  const fields = await beforeNaming();
  const { uid, template, options, agent, local, family } = record.vm;
  const snapshot: SnapshotRecord = {
    format: 1,
    name,
    digest: local.digest,
    vm: record.name,
    uid,
    createdAt: new Date().toISOString(),
    template,
    expiresAt: toTime(endMs(Date.now(), ttl)),
    options,
    agent,
    family,
    ...Provenance.parse(record.vm),
    ...fields,
    takenBy: cause.position,
    deletedBy: null,
  };
  if ((await bus.snapshots.put(name, snapshot, found?.revision ?? 0)) === undefined) throw conflict;
  await step('snapshot:named', record.name);
  return { snapshot, timings };
}

export async function scheduleDeletion(bus: Pick<Bus, 'wakeUps'>, snapshot: SnapshotRecord): Promise<void> {
  await Promise.all([scheduleExpiry(bus, snapshot), scheduleForkCheck(bus, snapshot)]);
}

/** Lets the snapshot's forks be promoted, unless it caught the VM at work, or the VM has since gone back to another. */
export function unchangedSince(
  { record, openWork }: NameSnapshotDeps,
  { digest }: SnapshotRecord,
): Change | undefined {
  return openWork.exists || record.vm.local.digest !== digest ? undefined : unchangedFrom(record.vm, digest);
}
