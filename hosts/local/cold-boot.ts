import { join } from 'node:path';
import { TorporError } from '../../schemas/errors.js';
import { DEFAULT_OPTIONS } from '../../schemas/options.js';
import { chooseDrivers } from '../drivers/choose.js';
import { ensureImage } from '../image/image.js';
import { DEFAULT_MAX_MEMORY_MIB, shapeFor, withBootedGuest } from '../worker/boot.js';
import { newToken } from '../worker/guest.js';

/**
 * The benchmark's baseline: milliseconds to boot the template's image, start the agent and get its first reply.
 * It pays for no bus, store or worker.
 */
export async function timeColdBoot(command: string[], scratch: string, signal: AbortSignal): Promise<number> {
  const [driver] = (await chooseDrivers('auto', { folder: scratch })).drivers;
  const image = await ensureImage(() => undefined, signal);
  const boot = {
    driver,
    image,
    signal,
    folder: join(scratch, newToken()),
    shape: shapeFor(DEFAULT_MAX_MEMORY_MIB),
  };
  const startMs = performance.now();
  return withBootedGuest(boot, async (guest) => {
    await guest.thaw({ agent: { id: 'bench', command }, env: {}, memoryMib: DEFAULT_OPTIONS.memoryMib });
    const outcome = await guest.link.request('deliver', {
      key: '1',
      id: '1',
      attempt: 1,
      headers: [],
      body: '',
      timeoutMs: 300_000,
    });
    if (outcome.kind === 'failure') throw new TorporError(outcome.code, outcome.message);
    return performance.now() - startMs;
  });
}
