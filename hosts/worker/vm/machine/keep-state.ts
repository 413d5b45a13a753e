// Saves the state that a promotion, a rollback, a boot or an upgrade is about to replace.
import { type ErrorBody, TorporError, toTorporError } from '../../../../schemas/errors.js';
import { isAfter } from '../../../../schemas/records/position.js';
import type { Cause } from '../../../../schemas/records/vm.js';
import type { Kept } from '../../../../schemas/values/views.js';
import type { Parts } from '../parts.js';

export interface Keeping {
  reason: Kept['reason'];
  /** The replacement is refused unless the whole state can be saved. */
  mustBeWhole: boolean;
  cause: Cause | undefined;
}

/** Makes the VM's stored snapshot as recent as it can, and describes that. */
export async function keepState(parts: Parts, { reason, mustBeWhole, cause }: Keeping): Promise<Kept> {
  const { ledger, compute, capturing, storing } = parts;
  let failure: ErrorBody | undefined;
  const failed = (error: unknown): void => {
    ledger.rethrowIfFatal(error);
    if (mustBeWhole) throw error;
    failure ??= toTorporError(error).toJSON();
  };
  if (compute.status !== 'none') await capturing.refreshLocal(cause, { isToBeReplaced: true }).catch(failed);
  await storing.storeNow().catch(failed);
  const { stored, template } = ledger.vm;
  const { digest } = stored;
  return {
    ...{ name: `replaced-${digest.slice(0, 12)}`, digest, reason, template },
    replacedAt: new Date().toISOString(),
    error: failure ?? lackOf(parts),
  };
}

function lackOf({ ledger: { vm, record } }: Parts): ErrorBody | undefined {
  if (vm.state === 'failed' && vm.error) return vm.error;
  if (!isAfter(record.answered, record.inbox)) return undefined;
  const message = "The VM's machine had been lost, and it had not replayed its messages yet.";
  return new TorporError('machine_failed', message).toJSON();
}
