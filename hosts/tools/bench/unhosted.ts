// Machines with Torpor's guest that are started directly with the driver, so that no host knows of them.
import { TorporError } from '../../../schemas/errors.js';
import { DEFAULT_OPTIONS } from '../../../schemas/values/options.js';
import { ensureImage } from '../../image/image.js';
import { Guest, newToken } from '../../worker/machines/guest.js';
import { filesOf } from '../../worker/machines/restorable.js';
import type { Restorable } from '../../worker/machines/restorable.js';
import { DEFAULT_MAX_MEMORY_MIB, shapeFor, withBootedGuest } from '../../worker/templates/boot.js';
import type { Harness } from './harness.js';

const TURN_TIMEOUT_MS = 300_000;

/** Calls `use` with a running guest whose agent is still frozen, and kills it afterwards. */
export async function withRestoredGuest<T>(
  bench: Harness,
  restorable: Restorable,
  use: (guest: Guest) => Promise<T>,
): Promise<T> {
  const { spec, base, saved } = filesOf(restorable);
  const machine = await (await bench.driver.prepare(bench.newFolder(), spec, base)).load(saved);
  const guest = new Guest(machine, restorable.snapshot.manifest.guest.protocol);
  guest.baseline.setLoaded(restorable.snapshot);
  try {
    await guest.resume();
    return await use(guest);
  } finally {
    await guest.kill();
  }
}

/** Boots the template's image, starts the agent and gets its first reply. */
export async function timeColdBoot(bench: Harness): Promise<number> {
  const { driver } = bench;
  const { signal } = bench.options;
  const image = await ensureImage(() => undefined, signal);
  const shape = shapeFor(DEFAULT_MAX_MEMORY_MIB);
  const startMs = performance.now();
  return withBootedGuest({ driver, image, signal, folder: bench.newFolder(), shape }, async (guest) => {
    const agent = { id: 'bench', command: bench.command };
    await guest.thaw({ agent, env: {}, memoryMib: DEFAULT_OPTIONS.memoryMib });
    const id = newToken();
    const message = { key: id, id, attempt: 1, headers: [], body: btoa('ping'), timeoutMs: TURN_TIMEOUT_MS };
    const result = await guest.deliver(message);
    if (result.kind === 'failure') throw new TorporError(result.code, result.message);
    return performance.now() - startMs;
  });
}
