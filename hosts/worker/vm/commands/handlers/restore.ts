import type { WentBackTo } from '../../../../../schemas/commands/results.js';
import type { Cause } from '../../../../../schemas/records/cause.js';
import { assertMayRestore } from '../../../../../src/lifecycle/admission/network-policy.js';
import { ownOrigin } from '../../../../../src/lifecycle/history/pasts.js';
import { snapshotAt } from '../../../../../src/lifecycle/history/snapshot-at.js';
import type { Origin } from '../../../../../src/lifecycle/origin.js';
import { combine } from '../../../../../src/lifecycle/transitions/change.js';
import { succeeded } from '../../../../../src/lifecycle/transitions/commands.js';
import { diskBooted } from '../../../../../src/lifecycle/transitions/crash.js';
import { assertHolds } from '../../../../../src/lifecycle/transitions/lock.js';
import { findSnapshot } from '../../../templates/origins.js';
import type { ActorServices, BusWith } from '../../actor-services.js';
import { type BootDeps, bootToSnapshot } from '../../machine/boot-from-disk.js';
import type { VmMachine } from '../../machine/machine.js';
import type { Unplaced } from '../../machine/placement.js';
import { awaitStore } from './await-store.js';
import type { Bodies } from './handler.js';

export interface RestoreDeps
  extends
    Omit<BootDeps, 'bus'>,
    BusWith<'snapshots' | 'templates'>,
    Pick<ActorServices, 'activity' | 'networks' | 'record'> {
  machine: Pick<
    VmMachine,
    'status' | 'wake' | 'replace' | 'recordLoss' | 'placement' | 'capturer' | 'uploader'
  >;
}

/** Runs `vm.restore`: a wake, a rollback to a snapshot, or a boot from the disk alone. */
export async function restoreVm(
  deps: RestoreDeps,
  body: Bodies['vm.restore'],
  cause: Cause,
): Promise<Unplaced | undefined> {
  const { record, machine, activity } = deps;
  const { boot, lock, caller } = body;
  if (lock !== undefined) assertHolds(record.name, record.vm, lock);
  const { origin, wentBackTo } = await findOrigin(deps, body, cause);
  if (origin && caller !== undefined) assertMayRestore(record.vm, origin, caller);
  if (body.snapshot !== undefined && origin?.storingOn !== undefined)
    return (await awaitStore(deps.bus, body.snapshot)) ?? restoreVm(deps, body, cause);
  const digest = boot ? undefined : origin?.digest;
  const noPlace = await (boot || origin
    ? machine.placement.secureForReplacement(origin ?? record.vm, digest, machine.status === 'up')
    : machine.wake(cause));
  if (noPlace) return noPlace;
  if (boot) {
    await reboot(deps, { origin, wentBackTo }, cause);
  } else if (origin) {
    const rollback = { origin, inbox: record.value.answered, reason: 'rollback', cause } as const;
    await machine.replace(rollback, (kept) => succeeded<'vm.restore'>(cause, { ...kept, wentBackTo }));
  } else {
    // Whoever asks for a VM to be awake gets a whole keepalive of it.
    activity.activeAtMs = performance.now();
    await record.commit(succeeded(cause));
  }
  return undefined;
}

/** Both fields are absent if the VM is to go on from its latest state. */
interface Chosen {
  origin?: Origin | undefined;
  wentBackTo?: WentBackTo | undefined;
}

async function findOrigin(
  { bus, record, machine }: RestoreDeps,
  { snapshot, at }: Bodies['vm.restore'],
  cause: Cause,
): Promise<Chosen> {
  if (snapshot !== undefined)
    return { origin: ownOrigin(record.vm, snapshot) ?? (await findSnapshot(bus, snapshot, cause)) };
  if (at === undefined) return {};
  // A VM can go back only to a stored snapshot, and the one that is wanted may be on its way there.
  if (Date.parse(record.vm.local.takenAt ?? '') <= Date.parse(at)) await machine.uploader.storeNow();
  return snapshotAt(record.name, record.vm, at, new Date());
}

/** Boots from the disk of `snapshot`, or else from that of the VM's latest state. A failure loses nothing. */
async function reboot(
  deps: RestoreDeps,
  { origin: snapshot, wentBackTo }: Chosen,
  cause: Cause,
): Promise<void> {
  const { networks, record, machine } = deps;
  networks.assertEnforceable(record.vm.options.network);
  if (!snapshot && machine.status === 'lost') await machine.recordLoss();
  if (!snapshot && machine.status === 'up') await machine.capturer.evict('command', { force: true });

  const { name, vm, value } = record;
  const crashed = snapshot ? undefined : vm.crashedDisk;
  const origin = await bootToSnapshot(
    deps,
    name,
    snapshot ?? { ...vm, name: undefined, digest: (crashed ?? vm.local).digest },
  );
  // After a loss the disk lacks the messages since its snapshot, so they are replayed, as in any recovery.
  const isRecovery = !snapshot && !crashed && vm.nextReason === 'recover';
  const inbox = snapshot ? value.answered : isRecovery ? vm.local.inbox : (crashed ?? value).inbox;
  const boot = { origin, inbox, reason: 'boot', isRecovery, cause } as const;
  await machine.replace(boot, (kept) =>
    combine(
      crashed && diskBooted(record.vm, kept.replaced),
      succeeded<'vm.restore'>(cause, { memoryLost: true, ...kept, wentBackTo }),
    ),
  );
}
