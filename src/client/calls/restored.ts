import type { CommandResult } from '../../../schemas/commands/table.js';
import type { ErrorBody } from '../../../schemas/errors.js';
import type { Vm } from '../../../schemas/values/views.js';

/** A VM after a restore or a promotion. */
export interface Restored extends Vm {
  /** The snapshot that holds the VM's previous state. A plain wake replaces nothing, and has none. */
  replaced?: string | undefined;
  /** Why the previous state could not be captured. `replaced` is then the last snapshot that the VM had. */
  replacedError?: ErrorBody | undefined;
  /** The snapshot that a restore with `at` chose, and when it was taken. */
  wentBackTo?: { snapshot: string; takenAt: string } | undefined;
}

export function toRestored({
  vm,
  replaced,
  replacedError,
  wentBackTo,
}: CommandResult<'vm.restore'>): Restored {
  return {
    ...vm,
    ...(replaced && { replaced }),
    ...(replacedError && { replacedError }),
    ...(wentBackTo && { wentBackTo }),
  };
}
