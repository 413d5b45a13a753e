import { hasCode } from '../../../schemas/errors.js';
import type { Platform } from '../../../schemas/guest/machine.js';
import { readHostCpu } from '../kvm.js';
import { namespaceObstacle } from '../../network/probe.js';
import { type Abilities, DEVICES } from './arguments.js';
import { askQemu } from './cpu.js';

export interface Setup {
  /** The platform that new machines boot on. */
  platform: Platform;
  /** A platform for each accelerator that works here, with all the CPU features that it can give a guest. */
  richest: Platform[];
  /** Why KVM cannot be used here, if it cannot. */
  kvmObstacle: string | undefined;
  abilities: Abilities;
}

/** New machines get KVM unless there is an obstacle. Emulation stays, for the snapshots that were taken on it. */
export async function probeQemu(
  baseline: string | undefined,
  kvmObstacle: string | undefined,
): Promise<Setup> {
  const [best, emulated, obstacle] = await Promise.all([
    describe(kvmObstacle === undefined ? 'kvm' : 'tcg', baseline),
    kvmObstacle === undefined
      ? describe('tcg', undefined).catch((error: unknown) => {
          // QEMU can be built without its emulator.
          if (!hasCode(error, 'not_installed')) throw error;
        })
      : undefined,
    namespaceObstacle(),
  ]);
  return {
    platform: best.platform,
    richest: emulated ? [best.richest, emulated.richest] : [best.richest],
    kvmObstacle,
    abilities: { hasTap: obstacle === undefined, hasQueueOverride: best.hasQueueOverride },
  };
}

async function describe(
  accelerator: 'kvm' | 'tcg',
  baseline: string | undefined,
): Promise<{ platform: Platform; richest: Platform; hasQueueOverride: boolean }> {
  const { version, cpu, features, available, hasQueueOverride } = await askQemu(accelerator, baseline);
  // KVM shows a guest the host's vendor, whatever the model.
  const vendor = accelerator === 'kvm' && { cpuVendor: (await readHostCpu()).vendor };
  const platform = {
    driver: 'qemu',
    version,
    accelerator,
    devices: DEVICES,
    cpu,
    cpuFeatures: features,
    ...vendor,
  };
  return { platform, richest: { ...platform, cpuFeatures: available }, hasQueueOverride };
}
