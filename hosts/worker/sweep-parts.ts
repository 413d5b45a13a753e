import { setTimeout } from 'node:timers/promises';
import { sweepParts } from '../../src/bus/parts.js';
import type { Services } from './services.js';

const EVERY_MS = 60_000;

/** Frees the parts of large messages that are done with, until the host stops. */
export async function sweepPeriodically({ bus, log, stopping }: Services): Promise<void> {
  while (await setTimeout(EVERY_MS, true, { signal: stopping }).catch(() => false)) {
    await sweepParts(bus, stopping).catch((error: unknown) => {
      if (!stopping.aborted && !bus.closed.aborted)
        log.warn({ err: error }, 'The parts of large messages could not be freed.');
    });
  }
}
