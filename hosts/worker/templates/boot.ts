// Boots a machine from an image rather than a snapshot, and works out how large a machine must be.
import { hasCode, TorporError } from '../../../schemas/errors.js';
import type { MachineSize } from '../../../schemas/guest/machine.js';
import { PROTOCOL_VERSION } from '../../../schemas/guest/protocol.js';
import type { BootFiles, Driver } from '../../drivers/driver.js';
import { DISK_MIB, measureTscKhz } from '../../image/image.js';
import type { PartContents, SnapshotMetadata } from '../../snapshots/cache/seal.js';
import { targetsOf } from '../../snapshots/extents/layers.js';
import { Guest } from '../machines/guest.js';

const BOOT_TIMEOUT_MS = 600_000;

export const DEFAULT_MAX_MEMORY_MIB = 1024;

/** The agent's memory plus 112 MiB for the kernel and PID 1, plus the kernel's 64 bytes for each 4 KiB page. */
export function machineMemoryMib(agentMib: number): number {
  return agentMib + 112 + Math.ceil(agentMib / 64);
}

export function shapeFor(maxMemoryMib: number, vcpus = 1, diskMib = DISK_MIB): MachineSize {
  return { vcpus, memoryMib: machineMemoryMib(maxMemoryMib), diskMib };
}

export interface BootOptions {
  driver: Driver;
  folder: string;
  shape: MachineSize;
  image: Omit<BootFiles, 'measureTscKhz'>;
  signal: AbortSignal;
}

/** Boots the image, calls `use` once its PID 1 answers, and kills it afterwards. It has no network. */
export async function withBootedGuest<T>(
  { driver, folder, shape, image, signal }: BootOptions,
  use: (guest: Guest) => Promise<T>,
): Promise<T> {
  const guest = new Guest(await driver.boot(folder, shape, { ...image, measureTscKhz }), PROTOCOL_VERSION);
  // An abort kills the machine, as nothing else ends a driver's wait for the channel. A failed kill is repeated below.
  const abort = (): void => void guest.kill().catch(() => undefined);
  signal.addEventListener('abort', abort);
  try {
    signal.throwIfAborted();
    await guest.resume();
    await guest.announcePreparation({}, BOOT_TIMEOUT_MS);
    await guest.thaw({ agent: null, env: {}, memoryMib: shape.memoryMib });
    return await use(guest);
  } catch (error) {
    const hasEnded = guest.endReason !== undefined && !signal.aborted && hasCode(error, 'machine_failed');
    const reason = hasEnded ? await guest.explainEnd() : undefined;
    if (reason === undefined) throw error;
    throw new TorporError('machine_failed', `The VM stopped: ${reason}.`, { cause: error });
  } finally {
    signal.removeEventListener('abort', abort);
    await guest.kill();
  }
}

/** Boots, lets `prepare` work on the guest, and captures it whole into `folder`. */
export function bootAndCapture(
  boot: BootOptions,
  folder: string,
  prepare: (guest: Guest) => Promise<void> = () => Promise.resolve(),
): Promise<{ description: Omit<SnapshotMetadata, 'guest'>; contents: PartContents }> {
  return withBootedGuest(boot, async (guest) => {
    await prepare(guest);
    const { cpuFlags } = await guest.giveUpIfHung(guest.link.request('describe', {}), 0);
    const { memory, disk } = await guest.machine.capture(folder, undefined, {
      beforePause: () => guest.link.freeze(),
    });
    return {
      description: { base: null, platform: boot.driver.platformSeen(cpuFlags), shape: boot.shape },
      contents: { devices: 'whole', memory: targetsOf(memory.moves), disk: targetsOf(disk.moves) },
    };
  });
}
