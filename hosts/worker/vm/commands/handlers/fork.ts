import type { Cause } from '../../../../../schemas/records/cause.js';
import { isSamePosition, positionKey } from '../../../../../schemas/records/position.js';
import { combine } from '../../../../../src/lifecycle/transitions/change.js';
import { assertMayFork, forkBegan } from '../../../../../src/lifecycle/transitions/forks.js';
import { captureEventData } from '../../../../../src/lifecycle/transitions/snapshots.js';
import { sha256 } from '../../../../snapshots/format/manifest.js';
import type { Forks } from '../forks.js';
import { isUpToDate } from '../up-to-date.js';
import type { Handler } from './handler.js';
import { nameSnapshot, type NameSnapshotDeps, unchangedSince } from './name-snapshot.js';

export interface ForkDeps extends NameSnapshotDeps {
  forks: Pick<Forks, 'begin'>;
}

/** Runs `vm.fork` as far as the capture. `Forks` does the rest beside the loop, so the parent goes on with its work. */
export const forkVm: Handler<'vm.fork', ForkDeps> = async (deps, body, cause) => {
  const { bus, hostId, record, machine, forks } = deps;
  const {
    vm,
    count = 1,
    names: given,
    snapshot: name = `fork-${stemOf(vm, cause)}`,
    snapshotTtl,
    ...forkOptions
  } = body;
  const madeUp = (index: number): string =>
    `${vm.slice(0, 50)}-${stemOf(vm, cause).slice(0, 8)}-${index + 1}`;
  const names = given ?? Array.from({ length: count }, (_, index) => madeUp(index));
  // Once a worker that died has named the snapshot, the command must not be refused: nothing else would store it.
  const found = await bus.snapshots.get(name);
  if (!found || !isSamePosition(found.value.takenBy, cause.position)) {
    if (!(await isUpToDate(deps, 'awake or asleep'))) return machine.wake(cause);
    assertMayFork(record.value);
  }
  const { snapshot, timings } = await nameSnapshot(deps, { name, found, ttl: snapshotTtl, cause }, () => {
    const { local, stored } = record.vm;
    const storingOn = local.digest === stored.digest ? undefined : hostId;
    return Promise.resolve({ storingOn, ...(names.length > 0 && { forks: names, forkOptions }) });
  });

  const capture = { host: hostId, pointer: { ...record.vm.local, digest: snapshot.digest }, timings };
  const fork = { cause, taken: { ...captureEventData(record.vm, capture), snapshot: name } };
  const recording = record.commit(combine(forkBegan(record.value, fork), unchangedSince(deps, snapshot)));
  forks.begin(fork, snapshot, recording);
  await recording;
  return undefined;
};

/** The same command always gets the same names, so that a retry after a crash finds its snapshot and its forks. */
function stemOf(vm: string, { position }: Cause): string {
  return sha256(Buffer.from(`${vm} ${positionKey(position)}`)).slice(0, 20);
}
