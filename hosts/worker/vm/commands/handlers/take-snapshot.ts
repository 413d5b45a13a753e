import { TorporError } from '../../../../../schemas/errors.js';
import type { Cause } from '../../../../../schemas/records/cause.js';
import { isSamePosition, positionKey } from '../../../../../schemas/records/position.js';
import { Provenance } from '../../../../../schemas/records/provenance.js';
import { snapshotViewOf } from '../../../../../schemas/records/snapshot.js';
import { endMs, toTime } from '../../../../../schemas/values/duration.js';
import type { Bus } from '../../../../../src/bus/bus.js';
import { combine } from '../../../../../src/lifecycle/transitions/change.js';
import { succeeded } from '../../../../../src/lifecycle/transitions/commands.js';
import { snapshotTaken } from '../../../../../src/lifecycle/transitions/snapshots.js';
import { unchangedFrom } from '../../../../../src/lifecycle/transitions/unchanged.js';
import { sha256 } from '../../../../snapshots/format/manifest.js';
import { scheduleForkCheck } from '../../../cleanup/fork-snapshot.js';
import { scheduleExpiry } from '../../../cleanup/snapshot-deletion.js';
import type { ActorServices } from '../../actor-services.js';
import type { VmMachine } from '../../machine/machine.js';
import type { OpenWork } from '../../open-work.js';
import { isUpToDate, type UpToDateDeps } from '../up-to-date.js';
import type { Handler } from './handler.js';

export interface TakeSnapshotDeps extends UpToDateDeps, Pick<ActorServices, 'hostId' | 'step'> {
  machine: Pick<VmMachine, 'status' | 'wake' | 'capturer' | 'uploader'>;
  bus: Pick<Bus, 'snapshots' | 'wakeUps'>;
  openWork: Pick<OpenWork, 'exists'>;
}

/** Runs `snapshot.take`. Only a stored snapshot gets a name, so any host can fork it as soon as the name is known. */
export const takeSnapshot: Handler<'snapshot.take', TakeSnapshotDeps> = async (deps, body, cause) => {
  const { bus, hostId, step, record, machine, openWork } = deps;
  if (!(await isUpToDate(deps, 'awake or asleep'))) return machine.wake(cause);
  const name = body.snapshot ?? defaultName(record.name, cause);
  const message = `A snapshot named ${name} exists. Delete it, or use another name.`;
  const conflict = new TorporError('conflict', message);
  const found = await bus.snapshots.get(name);
  // After a crash the name may be there already, from this same command.
  let snapshot = found && isSamePosition(found.value.takenBy, cause.position) ? found.value : undefined;
  let timings = {};

  if (!snapshot) {
    if (found && !found.value.deletedBy) throw conflict;
    if (machine.status !== 'none') ({ timings } = await machine.capturer.refreshLocal(cause));
    await machine.uploader.storeNow();
    await step('snapshot:stored', record.name);
    const { uid, template, options, agent, local, family } = record.vm;
    snapshot = {
      format: 1,
      name,
      digest: local.digest,
      vm: record.name,
      uid,
      createdAt: new Date().toISOString(),
      template,
      expiresAt: toTime(endMs(Date.now(), body.ttl)),
      options,
      agent,
      family,
      ...Provenance.parse(record.vm),
      forks: body.forks,
      takenBy: cause.position,
      deletedBy: null,
    };
    if ((await bus.snapshots.put(name, snapshot, found?.revision ?? 0)) === undefined) throw conflict;
    await step('snapshot:named', record.name);
  }

  await Promise.all([scheduleExpiry(bus, snapshot), scheduleForkCheck(bus, snapshot)]);
  const capture = { host: hostId, pointer: { ...record.vm.local, digest: snapshot.digest }, timings, cause };
  const unchanged = openWork.exists ? undefined : unchangedFrom(record.vm, snapshot.digest);
  const answered = succeeded<'snapshot.take'>(cause, { snapshot: snapshotViewOf(snapshot) });
  await record.commit(combine(snapshotTaken(record.vm, capture, name), unchanged, answered));
  return undefined;
};

/** The same command always gets the same name, so that a retry after a crash finds its snapshot. */
function defaultName(vm: string, { position }: Cause): string {
  return `${vm.slice(0, 50)}-${sha256(Buffer.from(positionKey(position))).slice(0, 12)}`;
}
