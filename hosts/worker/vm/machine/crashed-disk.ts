// Keeps the files of a guest whose kernel has ended. Its disk becomes a snapshot that has no memory, and the record
// names that before the machine's folder goes. So the boot from it can wait for a wake, and can be tried again.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode, TorporError } from '../../../../schemas/errors.js';
import type { EventCause } from '../../../../schemas/records/cause.js';
import type { VmData } from '../../../../schemas/records/vm.js';
import { mayHaveOwnFiles } from '../../../../src/lifecycle/after-crash.js';
import type { Origin } from '../../../../src/lifecycle/origin.js';
import { diskBooted, diskGivenUp } from '../../../../src/lifecycle/transitions/crash.js';
import type { Guest } from '../../machines/guest.js';
import type { ActorServices } from '../actor-services.js';
import { type BootDeps, bootToSnapshot } from './boot-from-disk.js';
import type { Replace } from './replacement.js';

export type CrashedDiskDeps = BootDeps &
  Pick<ActorServices, 'activity' | 'hostId' | 'log' | 'record' | 'step'>;

/** Saves the disk on this host. Undefined if the VM loses less by going back to its snapshot, or if saving fails. */
export async function saveCrashedDisk(
  deps: CrashedDiskDeps,
  { machine, baseline }: Guest,
): Promise<VmData['crashedDisk']> {
  const { activity, log, record, snapshots } = deps;
  const { name, value, vm } = record;
  if (!machine.guestEnd?.isDiskSound || !mayHaveOwnFiles(value, vm, activity.writes)) return undefined;
  try {
    const { shape, guest } = await snapshots.manifest(vm.template.digest);
    let sameAs: string | undefined;
    const { digest } = await snapshots.add(name, async (folder) => {
      await writeFile(join(folder, 'devices'), '', { mode: 0o600 });
      const metadata = { base: vm.template.digest, platform: machine.platform, shape, guest };
      const captured = await baseline.captureDisk(folder, metadata);
      ({ sameAs } = captured);
      return captured.snapshot;
    });
    return sameAs === vm.local.digest ? undefined : { digest, inbox: value.inbox };
  } catch (error) {
    log.warn({ err: error, vm: name }, 'The disk of a guest that has ended could not be saved.');
    return undefined;
  }
}

/** Lets any host boot the disk. If the store is away, this host still can. */
export async function storeCrashedDisk({ log, record, snapshots }: CrashedDiskDeps): Promise<void> {
  const { crashedDisk, stored } = record.vm;
  if (!crashedDisk) return;
  await snapshots
    .upload(crashedDisk.digest, { isAwaited: true, previous: stored.digest })
    .catch((error: unknown) => {
      log.warn({ err: error, vm: record.name }, 'The disk of a guest that has ended could not be stored.');
    });
}

/**
 * Starts the VM from its saved disk. False if it has none, or if the disk does not boot and has been given up. An
 * error that may pass is thrown, and the disk stays.
 */
export async function bootCrashedDisk(
  deps: CrashedDiskDeps,
  replace: Replace,
  cause: EventCause | undefined,
): Promise<boolean> {
  const { hostId, log, machines, record, step, stopping } = deps;
  const { name, vm } = record;
  if (!vm.crashedDisk) return false;
  const { digest, inbox } = vm.crashedDisk;
  const boot = (): Promise<Origin> => bootToSnapshot(deps, name, { ...vm, name: undefined, digest });
  let hasBooted = false;
  try {
    // The boot gets a second try, because the host may have killed the VMM, or been too busy to boot it in time.
    const origin = await boot().catch((error: unknown) => {
      if (stopping.aborted || !isBootFailure(error)) throw error;
      return boot();
    });
    hasBooted = true;
    await step('crash:booted', name);
    await replace({ origin, inbox, reason: 'boot', cause }, (kept) => diskBooted(record.vm, kept.replaced));
    return true;
  } catch (thrown) {
    record.rethrowIfFatal(thrown);
    if (!record.vm.crashedDisk) throw thrown;
    if (stopping.aborted) throw new TorporError('no_host', 'The host stopped while the VM was booting.');
    const error = await machines.explain(thrown);
    // Only a failure of the boot itself says anything about the disk.
    if (hasBooted || (error.retryable && !isBootFailure(error))) throw error;
    log.warn({ err: error, vm: name }, 'The disk of a guest that has ended did not boot.');
    const message = `The VM's guest ended, and its disk did not boot. It goes on from its last snapshot. ${error.message}`;
    await record.commit(diskGivenUp(record.vm, hostId, new TorporError('machine_failed', message).toJSON()));
    return false;
  }
}

function isBootFailure(error: unknown): boolean {
  return hasCode(error, 'machine_failed', 'timeout');
}
