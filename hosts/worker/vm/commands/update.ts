import type { UpdateVm } from '../../../../schemas/commands/table.js';
import { endMs } from '../../../../schemas/values/duration.js';
import { TorporError } from '../../../../schemas/errors.js';
import type { Configured } from '../../../../schemas/records/provenance.js';
import type { Cause } from '../../../../schemas/records/vm.js';
import { combine } from '../../../../src/lifecycle/transitions/change.js';
import { succeeded } from '../../../../src/lifecycle/transitions/requests.js';
import {
  assertMaySet,
  assertMayUpgrade,
  grantedNetwork,
} from '../../../../src/lifecycle/admission/network-policy.js';
import { changedOptions, reconfigured, updated } from '../../../../src/lifecycle/transitions/options.js';
import { machineMemoryMib } from '../../templates/boot.js';
import { findTemplate } from '../../templates/origins.js';
import type { Services } from '../../services.js';
import { assertOptionsFit } from './check-options.js';
import type { Parts } from '../parts.js';
import { planUpgrade } from '../machine/upgrade.js';

/** A running VM has the new options when the result is published. A sleeping one gets them at its next wake. */
export async function updateVm(
  services: Services,
  { ledger, compute, placement, activity }: Parts,
  { vm: name, template, deleteAfter, caller, ...given }: UpdateVm,
  cause: Cause,
): Promise<void> {
  const { networks, secrets, snapshots } = services;
  const { vm } = ledger;
  const before = vm.options;
  if (caller !== undefined && given.network)
    assertMaySet(vm, caller, given.network, await networks.guarded());
  const configured = reconfigured(vm, given, caller);
  const { options } = configured;
  const changed = changedOptions(before, options);
  let next = template === undefined ? vm.nextTemplate : (await findTemplate(services, template)).template;
  if (next?.name === vm.template.name && next.version === vm.template.version) next = undefined;
  const deleteAtMs = deleteAfter === undefined ? vm.deleteAtMs : endMs(Date.now(), deleteAfter);
  // Setting an option to the value that it has still records who set it.
  if (changed.length === 0 && next?.digest === vm.nextTemplate?.digest && deleteAtMs === vm.deleteAtMs)
    return ledger.commit(combine({ vm: configured }, succeeded(cause)));
  if (options.memoryMib < before.memoryMib) {
    throw new TorporError(
      'invalid_request',
      `memoryMib can only grow, and ${name} has ${before.memoryMib}. For a smaller VM, create a new one.`,
    );
  }
  const grown =
    options.memoryMib > before.memoryMib ? await snapshots.manifest(vm.template.digest) : undefined;
  assertOptionsFit(options, grown?.guest.maxMemoryMib);
  if (compute.guest) placement.assertMayGrow(before, options);
  if (changed.includes('network')) networks.assertEnforceable(options.network);
  if (changed.includes('secrets') && template !== undefined && next && next.name !== vm.template.name)
    throw new TorporError(
      'invalid_request',
      'Secrets change at once, and the template at the next wake. List them in the file of the new template, or update them after the upgrade.',
    );
  if (changed.includes('secrets')) await secrets.assertAllowed(options.secrets, vm.template.name);
  if (next && template !== undefined) {
    const { origin } = await planUpgrade(services, name, configured, next);
    if (caller !== undefined) assertMayUpgrade(vm, caller, origin.options.network, await networks.guarded());
  }

  const { guest } = compute;
  const applyNetwork = async (to: Configured): Promise<void> => {
    if (changed.includes('network') && guest)
      await networks.apply(name, guest.machine, to.options.network, grantedNetwork(to));
  };
  try {
    if (changed.includes('memoryMib')) await guest?.machine.grow(machineMemoryMib(options.memoryMib));
    await applyNetwork(configured);
    // Secrets come last, because a refused update can put the network back, but cannot take a secret out of memory.
    if (changed.includes('secrets') && guest)
      await compute.secrets?.fetch(options.secrets ?? []).catch(async (error: unknown) => {
        await applyNetwork(vm);
        throw error;
      });
  } catch (error) {
    // A machine that has just been lost gets its options at the recovery.
    if (compute.guest) throw error;
  }
  await ledger.write(
    combine(updated(vm, { ...configured, nextTemplate: next, deleteAtMs }, cause), succeeded(cause)),
  );
  if (compute.guest) placement.occupy(options);
  if (changed.includes('ttl')) activity.activeAtMs = performance.now();
  compute.thaw();
  await ledger.publish();
}
