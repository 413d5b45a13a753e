// Picks the drivers for --driver by probing the host. As root, probing Firecracker also sets up its cgroups.
import { hasCode, messageOf, TorporError } from '../../schemas/errors.js';
import type { Driver, DriverOptions } from './driver.js';
import { FirecrackerDriver } from './firecracker/driver.js';
import { probeFirecracker } from './firecracker/probe.js';
import { kvmObstacle } from './kvm.js';
import { QemuDriver } from './qemu/driver.js';
import { probeQemu } from './qemu/probe.js';

export type DriverName = 'auto' | 'firecracker' | 'qemu';

interface DriverChoice {
  /** The first driver boots new templates. Any other is there only to restore the snapshots that it took earlier. */
  drivers: [Driver, ...Driver[]];
  /** Why the first driver was chosen, in words for the operator. */
  reason: string;
}

export async function chooseDrivers(name: DriverName, options: DriverOptions): Promise<DriverChoice> {
  if (name === 'qemu') return { drivers: [await qemuDriver(options.cpu)], reason: 'it was asked for' };
  let firecracker: FirecrackerDriver;
  try {
    firecracker = new FirecrackerDriver(await probeFirecracker(options));
  } catch (error) {
    // This code covers any obstacle on the host, such as a KVM that cannot be used.
    if (!hasCode(error, 'not_installed')) throw error;
    const reason = `Firecracker cannot run here: ${messageOf(error)}`;
    if (name === 'auto') return { drivers: [await qemuDriver(options.cpu)], reason };
    throw new TorporError('not_installed', `${reason}. Run "torpor doctor", or use --driver qemu.`);
  }
  if (name === 'firecracker') return { drivers: [firecracker], reason: 'it was asked for' };

  // VMs that went to sleep before Firecracker was installed must still wake. --cpu is only for the first driver.
  const qemu = await qemuDriver().catch((error: unknown) => {
    if (!hasCode(error, 'not_installed')) throw error;
  });
  const reason = 'KVM works and Firecracker is installed';
  return { drivers: qemu ? [firecracker, qemu] : [firecracker], reason };
}

async function qemuDriver(cpu?: string): Promise<QemuDriver> {
  return new QemuDriver(await probeQemu(cpu, await kvmObstacle()));
}
