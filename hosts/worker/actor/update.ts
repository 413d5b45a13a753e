import type { UpdateVm } from '../../../schemas/commands.js';
import { TorporError } from '../../../schemas/errors.js';
import type { Cause } from '../../../schemas/records.js';
import { combine } from '../../../src/lifecycle/change.js';
import { succeeded } from '../../../src/lifecycle/request-changes.js';
import { changedOptions, mergeOptions, updated } from '../../../src/lifecycle/vm-changes.js';
import { machineMemoryMib } from '../boot.js';
import type { Services } from '../services.js';
import { assertOptionsFit } from './check-options.js';
import type { Parts } from './parts.js';

/** A running VM has the new options when the result is published. A sleeping one gets them at its next wake. */
export async function updateVm(
  { networks, snapshots }: Services,
  { ledger, compute }: Parts,
  { vm: name, ...given }: UpdateVm,
  cause: Cause,
): Promise<void> {
  const before = ledger.vm.options;
  const options = mergeOptions(before, given);
  const changed = changedOptions(before, options);
  if (changed.length === 0) return ledger.commit(succeeded(cause));
  if (options.memoryMib < before.memoryMib) {
    throw new TorporError(
      'invalid_request',
      `memoryMib can only grow, and ${name} has ${before.memoryMib}. For a smaller VM, create a new one.`,
    );
  }
  assertOptionsFit(
    options,
    options.memoryMib > before.memoryMib
      ? await snapshots.template(name, ledger.vm.template.digest)
      : undefined,
  );
  if (changed.includes('network')) networks.assertEnforceable(options.network);

  const { guest } = compute;
  try {
    if (changed.includes('memoryMib')) await guest?.machine.grow(machineMemoryMib(options.memoryMib));
    if (changed.includes('network') && guest) await networks.apply(name, guest.machine, options.network);
  } catch (error) {
    // A machine that has just been lost gets its options at the recovery.
    if (compute.guest) throw error;
  }
  await ledger.write(combine(updated(ledger.vm, options, cause), succeeded(cause)));
  compute.thaw();
  await ledger.publish();
}
