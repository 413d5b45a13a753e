import type { Shape } from '../../schemas/machine.js';
import type { BootFiles, Driver } from '../drivers/driver.js';
import { DISK_MIB } from '../image/debian.js';
import { Guest, newToken } from './guest.js';

const BOOT_TIMEOUT_MS = 300_000;
/** For the kernel and the supervisor, beside the most that an agent may use. */
const SYSTEM_MEMORY_MIB = 128;

export const DEFAULT_MAX_MEMORY_MIB = 1024;

export function shapeFor(maxMemoryMib: number): Shape {
  return { vcpus: 1, memoryMib: maxMemoryMib + SYSTEM_MEMORY_MIB, diskMib: DISK_MIB };
}

export interface Boot {
  driver: Driver;
  folder: string;
  shape: Shape;
  image: BootFiles;
  signal: AbortSignal;
}

/** Boots the image, calls `use` once its supervisor answers, and kills it afterwards. */
export async function withBootedGuest<T>(
  { driver, folder, shape, image, signal }: Boot,
  use: (guest: Guest) => Promise<T>,
): Promise<T> {
  const guest = new Guest(await driver.boot(folder, shape, image));
  const abort = (): void => {
    guest.giveUp('it was interrupted');
  };
  signal.addEventListener('abort', abort);
  try {
    signal.throwIfAborted();
    await guest.resume();
    const generation = { token: newToken(), counter: 1 };
    await guest.announce({ vm: '', generation, cancelTurn: true, keepExecs: [] }, BOOT_TIMEOUT_MS);
    return await use(guest);
  } finally {
    signal.removeEventListener('abort', abort);
    await guest.kill();
  }
}
