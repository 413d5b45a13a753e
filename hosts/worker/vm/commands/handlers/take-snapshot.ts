import type { Cause } from '../../../../../schemas/records/cause.js';
import { positionKey } from '../../../../../schemas/records/position.js';
import { snapshotViewOf } from '../../../../../schemas/records/snapshot.js';
import { combine } from '../../../../../src/lifecycle/transitions/change.js';
import { succeeded } from '../../../../../src/lifecycle/transitions/commands.js';
import { snapshotTaken } from '../../../../../src/lifecycle/transitions/snapshots.js';
import { sha256 } from '../../../../snapshots/format/manifest.js';
import { isUpToDate } from '../up-to-date.js';
import type { Handler } from './handler.js';
import { nameSnapshot, type NameSnapshotDeps, scheduleDeletion, unchangedSince } from './name-snapshot.js';

/** Runs `snapshot.take`. The snapshot is stored first, so any host can fork it as soon as the name is known. */
export const takeSnapshot: Handler<'snapshot.take', NameSnapshotDeps> = async (deps, body, cause) => {
  const { bus, hostId, step, record, machine } = deps;
  if (!(await isUpToDate(deps, 'awake or asleep'))) return machine.wake(cause);
  const name = body.snapshot ?? defaultName(record.name, cause);
  const found = await bus.snapshots.get(name);
  const { snapshot, timings } = await nameSnapshot(deps, { name, found, ttl: body.ttl, cause }, async () => {
    await machine.uploader.storeNow();
    await step('snapshot:stored', record.name);
    return { forks: body.forks };
  });

  await scheduleDeletion(bus, snapshot);
  const capture = { host: hostId, pointer: { ...record.vm.local, digest: snapshot.digest }, timings, cause };
  const answered = succeeded<'snapshot.take'>(cause, { snapshot: snapshotViewOf(snapshot) });
  await record.commit(
    combine(snapshotTaken(record.vm, capture, name), unchangedSince(deps, snapshot), answered),
  );
  return undefined;
};

/** The same command always gets the same name, so that a retry after a crash finds its snapshot. */
function defaultName(vm: string, { position }: Cause): string {
  return `${vm.slice(0, 50)}-${sha256(Buffer.from(positionKey(position))).slice(0, 12)}`;
}
