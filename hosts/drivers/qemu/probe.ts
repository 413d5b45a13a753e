import { release } from 'node:os';
import { hasCode } from '../../../schemas/errors.js';
import type { Platform } from '../../../schemas/guest/machine.js';
import { isLater, releaseOf } from '../compatibility.js';
import { readHostCpu } from '../kvm.js';
import { namespaceObstacle } from '../../network/probe.js';
import { type HostFeatures, DEVICES } from './arguments.js';
import { describeQemu } from './cpu.js';

export interface QemuSetup {
  /** The platform that new machines boot on. */
  platform: Platform;
  /** A platform for each accelerator that works here, with all the CPU features that it can give a guest. */
  supported: Platform[];
  /** Why KVM cannot be used here, if it cannot. */
  kvmObstacle: string | undefined;
  hostFeatures: HostFeatures;
  /** Whether the kernel is recent enough to tell which pages a guest has written since a capture. */
  canTrackWrites: boolean;
}

/** Finds out what QEMU can do here. New machines use KVM if it works. Emulation stays, for snapshots taken with it. */
export async function probeQemu(
  baseline: string | undefined,
  kvmObstacle: string | undefined,
): Promise<QemuSetup> {
  const [best, emulated, obstacle] = await Promise.all([
    probeAccelerator(kvmObstacle === undefined ? 'kvm' : 'tcg', baseline),
    kvmObstacle === undefined
      ? probeAccelerator('tcg', undefined).catch((error: unknown) => {
          // QEMU can be built without its emulator.
          if (!hasCode(error, 'not_installed')) throw error;
        })
      : undefined,
    namespaceObstacle(),
  ]);
  return {
    platform: best.platform,
    supported: emulated ? [best.supported, emulated.supported] : [best.supported],
    kvmObstacle,
    hostFeatures: { hasTap: obstacle === undefined, hasQueueOverride: best.hasQueueOverride },
    canTrackWrites: !isLater('6.7', releaseOf(release())),
  };
}

async function probeAccelerator(
  accelerator: 'kvm' | 'tcg',
  baseline: string | undefined,
): Promise<{ platform: Platform; supported: Platform; hasQueueOverride: boolean }> {
  const description = await describeQemu(accelerator, baseline);
  const { version, cpu, cpuFeatures, available, hasQueueOverride } = description;
  // KVM shows a guest the host's vendor, whatever the model.
  const vendor = accelerator === 'kvm' && { cpuVendor: (await readHostCpu()).vendor };
  const platform = { driver: 'qemu', version, accelerator, devices: DEVICES, cpu, cpuFeatures, ...vendor };
  return { platform, supported: { ...platform, cpuFeatures: available }, hasQueueOverride };
}
