import { TorporError } from '../../../../../schemas/errors.js';
import type { Configured } from '../../../../../schemas/records/provenance.js';
import { endMs } from '../../../../../schemas/values/duration.js';
import { assertMayGrant } from '../../../../../src/lifecycle/admission/children.js';
import {
  assertMaySet,
  assertMayUpgrade,
  grantedNetwork,
} from '../../../../../src/lifecycle/admission/network-policy.js';
import { assertOptionsFit } from '../../../../../src/lifecycle/admission/option-limits.js';
import { assertGuestHasBridge, assertHttpHasCommand } from '../../../../../src/lifecycle/agent-program.js';
import {
  changedOptions,
  reaffirmed,
  reconfigured,
  updated,
} from '../../../../../src/lifecycle/transitions/options.js';
import { machineMemoryMib } from '../../../templates/boot.js';
import { findTemplate } from '../../../templates/origins.js';
import type { ActorServices } from '../../actor-services.js';
import type { VmMachine } from '../../machine/machine.js';
import { planUpgrade, type UpgradeDeps } from '../../machine/upgrade.js';
import type { Handler } from './handler.js';

export interface UpdateDeps extends UpgradeDeps, Pick<ActorServices, 'activity'> {
  machine: Pick<VmMachine, 'guest' | 'secrets' | 'placement' | 'thaw'>;
}

/** Runs `vm.update`. A running VM has the new options when the result is published, and a sleeping one at its wake. */
export const updateVm: Handler<'vm.update', UpdateDeps> = async (deps, body, cause) => {
  const { networks, secrets, snapshots, record, machine, activity } = deps;
  const { vm: name, template, deleteAfter, caller, ...given } = body;
  const { vm } = record;
  const before = vm.options;
  assertMayGrant(caller, given);
  if (caller !== undefined && given.network)
    assertMaySet(vm, caller, given.network, await networks.guarded());
  const configured = reconfigured(vm, given, caller);
  const { options } = configured;
  const changed = changedOptions(before, options);
  let next = template === undefined ? vm.nextTemplate : (await findTemplate(deps, template)).template;
  if (next?.name === vm.template.name && next.version === vm.template.version) next = undefined;
  const deleteAtMs = deleteAfter === undefined ? vm.deleteAtMs : endMs(Date.now(), deleteAfter);
  if (changed.length === 0 && next?.digest === vm.nextTemplate?.digest && deleteAtMs === vm.deleteAtMs)
    return record.commit(reaffirmed(configured, cause));
  if (options.memoryMib < before.memoryMib) {
    const message = `memoryMib can only grow, and ${name} has ${before.memoryMib}. For a smaller VM, create a new one.`;
    throw new TorporError('invalid_request', message);
  }
  const manifest =
    options.memoryMib > before.memoryMib ? await snapshots.manifest(vm.template.digest) : undefined;
  assertOptionsFit(options, manifest?.guest.maxMemoryMib);
  if (changed.includes('http')) {
    assertHttpHasCommand(options);
    assertGuestHasBridge(options, (await snapshots.manifest(vm.template.digest)).guest.protocol);
  }
  if (machine.guest) machine.placement.assertMayGrow(before, options);
  if (changed.includes('network')) networks.assertEnforceable(options.network);
  if (changed.includes('secrets') && template !== undefined && next && next.name !== vm.template.name)
    throw new TorporError(
      'invalid_request',
      'Secrets change at once, and the template at the next wake. List them in the file of the new template, or update them after the upgrade.',
    );
  if (changed.includes('secrets')) await secrets.assertAllowed(options.secrets, vm.template.name);
  if (next && template !== undefined) {
    const { origin } = await planUpgrade(deps, configured, next);
    if (caller !== undefined) assertMayUpgrade(vm, caller, origin.options.network, await networks.guarded());
  }

  const { guest } = machine;
  const applyNetwork = async (to: Configured): Promise<void> => {
    if (changed.includes('network') && guest)
      await networks.apply(name, guest.machine, to.options.network, grantedNetwork(to));
  };
  try {
    if (changed.includes('memoryMib')) await guest?.machine.grow(machineMemoryMib(options.memoryMib));
    await applyNetwork(configured);
    // Secrets come last, because a refused update can put the network back, but cannot take a secret out of memory.
    if (changed.includes('secrets') && guest)
      await machine.secrets?.fetch(options.secrets ?? []).catch(async (error: unknown) => {
        await applyNetwork(vm);
        throw error;
      });
  } catch (error) {
    // A machine that has just been lost gets its options at the recovery.
    if (machine.guest) throw error;
  }
  await record.write(updated(vm, { ...configured, nextTemplate: next, deleteAtMs }, cause));
  if (machine.guest) machine.placement.occupy(options);
  if (changed.includes('ttl')) activity.activeAtMs = performance.now();
  // A thaw is how the guest gets its new command, variables and memory limit.
  machine.thaw();
  await record.publish();
};
