import { createHash } from 'node:crypto';
import { hasCode } from '../../../../schemas/errors.js';
import type { RestoreReason } from '../../../../schemas/events/events.js';
import type { EventCause } from '../../../../schemas/records/cause.js';
import { positionKey } from '../../../../schemas/records/position.js';
import { NO_SNAPSHOT, type VmData } from '../../../../schemas/records/vm.js';
import { grantedNetwork } from '../../../../src/lifecycle/admission/network-policy.js';
import { captureLost } from '../../../../src/lifecycle/transitions/forks.js';
import { tunnelIds } from '../../../../src/lifecycle/transitions/tunnels.js';
import type { Restore } from '../../../../src/lifecycle/transitions/vm.js';
import type { Kept } from '../../../guest/channel/guest-channel.js';
import { isSound, verify } from '../../../snapshots/cache/local.js';
import type { Guest } from '../../machines/guest.js';
import { takeRestoreSlot } from '../../machines/restore-slots.js';
import { Stopwatch } from '../../monitor/stopwatch.js';
import { GuestSecrets } from '../../secrets/guest-secrets.js';
import type { Restorable } from '../../machines/restorable.js';
import { machineMemoryMib } from '../../templates/boot.js';
import type { ActorServices } from '../actor-services.js';

export type StartDeps = ConstructorParameters<typeof GuestSecrets>[0] &
  Pick<
    ActorServices,
    | 'headStarts'
    | 'hostId'
    | 'log'
    | 'machines'
    | 'networks'
    | 'record'
    | 'restoreSlots'
    | 'snapshots'
    | 'step'
    | 'stopping'
  >;

interface StartRequest {
  /** The VM to start, which in a replacement is not yet the record's. */
  vm: VmData;
  reason: RestoreReason;
  cause: EventCause | undefined;
  /** A write to the record, which goes on while the machine is loaded. The guest does not run before it. */
  recorded?: Promise<void> | undefined;
}

export interface Started {
  guest: Guest;
  secrets: GuestSecrets;
  restore: Restore;
}

export function secretsOf(deps: StartDeps, { template, options }: VmData): GuestSecrets {
  return new GuestSecrets(deps, { vm: deps.record.name, template: template.name }, options.secrets);
}

export function keptBy(vm: VmData): Kept {
  const execs = vm.pending.filter(({ kind }) => kind === 'exec');
  return { keepExecs: execs.map(({ cause }) => positionKey(cause.position)), keepTunnels: tunnelIds(vm) };
}

/** It follows the uid, so it outlasts a rollback, a promotion and an upgrade, and a fork has its own. */
function machineIdOf({ uid }: VmData): string {
  return createHash('sha256').update(uid).digest('hex').slice(0, 32);
}

/** Restores and announces a new generation. Its agent stays frozen until the record names it. */
export async function startGuest(deps: StartDeps, request: StartRequest): Promise<Started> {
  const { snapshots, step, stopping } = deps;
  const { name } = deps.record;
  const { local, stored, template } = request.vm;
  if (local.digest === NO_SNAPSHOT) throw captureLost(local.name ?? 'of its parent');
  await step('restore:starting', name);
  const stopwatch = new Stopwatch();
  const fetch = (): Promise<Restorable> =>
    snapshots.fetch(name, local.digest, template.digest, local.digest === stored.digest);
  const restorable = await fetch();
  try {
    return await startFrom(deps, request, restorable, stopwatch);
  } catch (error) {
    if (stopping.aborted || !hasCode(error, 'machine_failed', 'timeout')) throw error;
    // A file can rot and keep its stamp. If this check finds one, the next fetch takes the store's copy.
    const copies = [restorable.snapshot, restorable.template];
    if ((await Promise.all(copies.map((copy) => isSound(verify(copy))))).every(Boolean)) throw error;
  }
  return startFrom(deps, request, await fetch(), stopwatch);
}

async function startFrom(
  deps: StartDeps,
  request: StartRequest,
  restorable: Restorable,
  stopwatch: Stopwatch,
  isSecondTry = false,
): Promise<Started> {
  const { headStarts, hostId, log, machines, networks, restoreSlots, step, stopping } = deps;
  const { vm, reason, cause, recorded } = request;
  const { name } = deps.record;
  stopwatch.lap('fetch');
  const secrets = secretsOf(deps, vm);
  await secrets.fetch();
  if (vm.options.secrets?.length) stopwatch.lap('secrets');
  const freeSlot = await takeRestoreSlot(restoreSlots);
  stopwatch.lap('queue');
  let guest: Guest | undefined;
  try {
    const network = networks.wanted(vm.options.network, grantedNetwork(vm));
    const restored =
      (await headStarts.take(name, restorable, network.policy)) ??
      (await machines.restore(name, restorable, network));
    guest = restored.guest;
    const generation = { token: restored.token, counter: (vm.generation?.counter ?? 0) + 1 };
    await recorded;
    stopwatch.lap('load');
    await step('restore:loaded', name);
    // After a rollback the snapshot may be of another template, which allows less memory than the options ask for.
    const maxMemoryMib = restorable.snapshot.manifest.shape.memoryMib;
    const resumeAndAnnounce = async (loaded: Guest): Promise<void> => {
      await loaded.resume();
      await loaded.announce({
        vm: name,
        machineId: machineIdOf(vm),
        generation,
        reason,
        secrets: secrets.values,
        cancelTurn: vm.local.foreign,
        ...keptBy(vm),
        filesOnly: vm.local.foreign && vm.filesOnly,
      });
      await loaded.machine.grow(Math.min(machineMemoryMib(vm.options.memoryMib), maxMemoryMib));
      if (!secrets.needsTrust) return;
      // The agent may connect as soon as it runs, so only Torpor's own programs run for now.
      const { env, cwd, memoryMib } = vm.options;
      await loaded.thaw({ agent: null, env, cwd, memoryMib, keepFrozen: true });
      await secrets.installTrust(loaded);
    };
    await Promise.all([
      resumeAndAnnounce(guest),
      networks.apply(name, guest.machine, vm.options.network, grantedNetwork(vm)),
      secrets.bind(guest),
    ]);
    stopwatch.lap('announce');
    await step('restore:announced', name);
    return {
      guest,
      secrets,
      restore: {
        host: hostId,
        generation,
        reason,
        timings: stopwatch.timings,
        guestProtocol: guest.protocol,
        cause,
      },
    };
  } catch (error) {
    await guest?.kill();
    if (isSecondTry || !guest || stopping.aborted || !hasCode(error, 'timeout')) throw error;
    log.warn({ err: error, vm: name }, 'A restored machine does not answer, and is replaced by another.');
  } finally {
    freeSlot();
  }
  stopwatch.lap('firstTry');
  // The agent has not run in the first machine, so nothing is lost or done twice.
  return startFrom(deps, request, restorable, stopwatch, true);
}
