// The work on the bus that belongs to no VM's owner. Every host does it, and each step is safe to do twice at once.
import { setTimeout } from 'node:timers/promises';
import { isName } from '../../../schemas/values/names.js';
import { isAfter } from '../../../schemas/records/position.js';
import type { Bus } from '../../../src/bus/bus.js';
import { fileHeldLetters } from '../../../src/bus/repositories/dead-letters.js';
import { expireOutbox } from '../../../src/bus/repositories/outbox.js';
import { sweepParts } from '../../../src/bus/repositories/parts.js';
import { fingerprintOf, STREAM, subjectsUnder } from '../../../src/bus/streams/definitions.js';
import { PREFIX } from '../../../src/bus/streams/subjects.js';
import { vmTable } from '../../../src/bus/storage/table.js';
import type { Backlogs } from '../intake/backlogs.js';
import type { Dispatcher } from '../intake/dispatcher.js';
import type { Services } from '../services.js';

/** Runs until the host stops serving. */
export async function tidyPeriodically(
  { bus, intake, log, stopping }: Services,
  dispatcher: Dispatcher,
  backlogs: Backlogs,
): Promise<void> {
  const every = async (periodMs: number, failure: string, work: () => Promise<void>): Promise<void> => {
    while (await setTimeout(periodMs, true, { signal: stopping }).catch(() => false)) {
      await work().catch((error: unknown) => {
        if (!stopping.aborted && !bus.closed.aborted) log.warn({ err: error }, failure);
      });
    }
  };
  await Promise.all([
    every(5000, 'The waiting commands could not be checked.', () => intake.takeAll()),
    every(5000, 'The full inboxes could not be checked.', () => backlogs.reviewMarked()),
    every(5000, 'The held dead letters could not be moved.', heldLetterMover(bus, dispatcher)),
    every(60_000, 'The parts of large messages could not be freed.', () => sweepParts(bus, stopping)),
    every(3_600_000, 'Old outbox messages could not be removed.', () => expireOutbox(bus, stopping)),
  ]);
}

/** To count a VM's letters means to read them all, so it tries again only when something has changed. */
function heldLetterMover(bus: Bus, dispatcher: Dispatcher): () => Promise<void> {
  let triedAt = '';
  return async () => {
    const now = (
      await Promise.all([STREAM.held, STREAM.dead].map((name) => fingerprintOf(bus, name)))
    ).join();
    if (now === triedAt) return;
    triedAt = now;
    const held = await subjectsUnder(bus, STREAM.held, PREFIX.held);
    for (const vm of new Set(held.map((subject) => subject.split('.')[0] ?? ''))) {
      const record = isName(vm) ? (await vmTable(bus).get(vm))?.value : undefined;
      await fileHeldLetters(bus, vm, (position) => {
        // Its owner has yet to answer it.
        if (record && isAfter(position, record.answered)) triedAt = '';
        return !record || !isAfter(position, record.answered);
      });
      // A name that never had a VM has kept its record only for these.
      if (record?.vm === null) await dispatcher.attend(vm);
    }
  };
}
