// Makes a command wait for the snapshot of a `vm.fork` that is not stored yet.
import { setTimeout } from 'node:timers/promises';
import { TorporError } from '../../../../../schemas/errors.js';
import type { Bus } from '../../../../../src/bus/bus.js';
import type { Unplaced } from '../../machine/placement.js';

/** Counted from when the snapshot was taken. */
const STORE_WAIT_MS = 240_000;
/** Most uploads end within this time. After it, the VM's loop gets its turn, so that the host can stop or drain. */
const POLL_FOR_MS = 2000;
const POLL_MS = 20;

/** Gives undefined once the snapshot is stored, lost or gone. Otherwise the command stays in its lane. */
export async function awaitStore(bus: Pick<Bus, 'snapshots'>, name: string): Promise<Unplaced | undefined> {
  const untilMs = performance.now() + POLL_FOR_MS;
  for (;;) {
    const snapshot = (await bus.snapshots.get(name))?.value;
    if (snapshot?.storingOn === undefined) return undefined;
    if (performance.now() < untilMs) {
      await setTimeout(POLL_MS);
      continue;
    }
    const message = `The snapshot ${name} is not stored yet. Check the store and the host ${snapshot.storingOn}, and try again.`;
    const error = new TorporError('store_unavailable', message);
    if (Date.now() - Date.parse(snapshot.createdAt) > STORE_WAIT_MS) throw error;
    return { do: 'wait', until: 'stored', reason: error.toJSON() };
  }
}
