// Runs a step on a VM, and rolls the VM back if the step throws.
import { messageOf, TorporError, toTorporError } from '../../../schemas/errors.js';
import { call } from '../calls/commands.js';
import { getVm } from '../calls/status.js';
import type { VmContext } from '../calls/vm-context.js';
import { type LockOptions, sharingLock, withLock } from './lock.js';

/** How long the snapshot for the rollback stays if this process dies before it can delete it. */
const LEFTOVER_TTL = '7d';

export type AttemptOptions = LockOptions;

export function attempt<T>(
  context: VmContext,
  step: () => T | Promise<T>,
  options: AttemptOptions,
): Promise<T> {
  return withLock(context, options, (lock) => tryStep(context, step, lock));
}

async function tryStep<T>(context: VmContext, step: () => T | Promise<T>, lock: string): Promise<T> {
  const { bus, name: vm, signal } = context;
  // A pending upgrade happens first. Otherwise the step would trigger it, and a rollback would undo it too.
  if ((await getVm(bus, vm)).nextTemplate) await call(bus, 'vm.restore', { vm }, { signal });
  const snapshot = (await call(bus, 'snapshot.take', { vm, ttl: LEFTOVER_TTL }, { signal })).snapshot.name;
  // If the delete fails the snapshot expires, and the step's own outcome matters more.
  const deleteSnapshot = (): Promise<unknown> =>
    call(bus, 'snapshot.delete', { snapshot }).catch(() => undefined);
  let value: T;
  try {
    value = await sharingLock(context, lock, step);
  } catch (cause) {
    await call(bus, 'vm.restore', { vm, snapshot, lock }).catch((error: unknown) => {
      const remedy = `Roll back with "torpor vm restore ${vm} --snapshot ${snapshot}".`;
      const message = `The step failed (${messageOf(cause)}), and so did the rollback: ${messageOf(error)} ${remedy}`;
      throw new TorporError({ ...toTorporError(error).toJSON(), message }, undefined, { cause });
    });
    await deleteSnapshot();
    throw cause;
  }
  await deleteSnapshot();
  return value;
}
