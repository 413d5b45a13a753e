import { BUDGETS } from '../../schemas/budgets.js';
import { TorporError } from '../../schemas/errors.js';
import { MIB } from '../../schemas/limits.js';
import type { VmData } from '../../schemas/records/vm.js';
import type { Change } from './transitions/change.js';

const ERROR = new TorporError(
  'queue_full',
  `Its messages wait, because a durable subscriber has yet to read ${BUDGETS.replies / MIB} MiB of its replies. Start that subscriber, or unsubscribe it.`,
).toJSON();

/** Shows in the VM's status whether its messages wait for room for their replies. Undefined if that has not changed. */
export function repliesBlocked(vm: VmData | undefined, isBlocked: boolean): Change | undefined {
  if (!vm || isBlocked === (vm.error?.message === ERROR.message)) return undefined;
  return { vm: { error: isBlocked ? ERROR : null } };
}
