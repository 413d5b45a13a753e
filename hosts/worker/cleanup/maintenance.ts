// Periodic work on the bus that belongs to no VM's owner. Every host does it, so each job is safe to run twice at once.
import { setTimeout } from 'node:timers/promises';
import { isName } from '../../../schemas/values/names.js';
import { isAfter } from '../../../schemas/records/position.js';
import type { InboxBudgets } from '../intake/inbox-budgets.js';
import type { Dispatcher } from '../intake/dispatcher.js';
import type { Services } from '../services.js';

interface MaintenanceDeps extends Pick<Services, 'bus' | 'intake' | 'log' | 'stopping'> {
  dispatcher: Pick<Dispatcher, 'ensureOwner'>;
  budgets: Pick<InboxBudgets, 'reviewMarked'>;
}

/** Runs until the host stops serving. */
export async function runMaintenance(deps: MaintenanceDeps): Promise<void> {
  const { budgets, bus, intake, log, stopping } = deps;
  const every = async (periodMs: number, failure: string, work: () => Promise<void>): Promise<void> => {
    while (await setTimeout(periodMs, true, { signal: stopping }).catch(() => false)) {
      await work().catch((error: unknown) => {
        if (!stopping.aborted && !bus.closed.aborted) log.warn({ err: error }, failure);
      });
    }
  };
  await Promise.all([
    every(5000, 'The waiting commands could not be checked.', () => intake.takeAll()),
    every(5000, 'The full inboxes could not be checked.', () => budgets.reviewMarked()),
    every(5000, 'The held dead letters could not be moved.', heldLetterMover(deps)),
    every(60_000, 'The parts of large messages could not be freed.', () => bus.parts.sweep(stopping)),
    every(3_600_000, 'Old outbox messages could not be removed.', () => bus.outbox.expire(stopping)),
  ]);
}

/**
 * Returns the job that moves dead letters to their stream, from the inbox where they were held while no more fitted.
 * Counting a VM's letters means reading them all, so the job runs only when the streams have changed.
 */
function heldLetterMover({ bus, dispatcher }: MaintenanceDeps): () => Promise<void> {
  let lastFingerprint = '';
  return async () => {
    const fingerprint = await bus.deadLetters.fingerprint();
    if (fingerprint === lastFingerprint) return;
    lastFingerprint = fingerprint;
    for (const vm of await bus.deadLetters.namesWithHeld()) {
      const record = isName(vm) ? (await bus.vms.get(vm))?.value : undefined;
      await bus.deadLetters.moveHeld(vm, (position) => {
        // If the VM's owner has not answered the message yet, its letter stays, and the next round must try again.
        if (record && isAfter(position, record.answered)) lastFingerprint = '';
        return !record || !isAfter(position, record.answered);
      });
      // A name that never had a VM kept its record only for these letters. An actor removes the record.
      if (record?.vm === null) await dispatcher.ensureOwner(vm);
    }
  };
}
