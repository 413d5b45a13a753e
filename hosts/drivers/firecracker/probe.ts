import { release } from 'node:os';
import { execa } from 'execa';
import type { Platform } from '../../../schemas/guest/machine.js';
import { isRoot } from '../../programs/user-namespace.js';
import { hasExactHoles, hasReflinks } from '../../snapshots/extents/file-system.js';
import { isLater } from '../compatibility.js';
import type { DriverOptions } from '../driver.js';
import { kvmObstacle, readHostCpu } from '../kvm.js';
import { namespaceObstacle } from '../../network/probe.js';
import { prepareCgroups } from './cgroup.js';
import { DEVICES } from './configuration.js';
import { type CpuBaseline, featuresAmong, readBaseline } from './cpu.js';
import { findFirecracker, findJailer, notInstalled } from './installation.js';
import type { Programs } from './jail.js';

/** The pool that memory grows from starts at the guest address 512 GiB, which is 2^39. */
const MIN_ADDRESS_BITS = 40;

export interface FirecrackerSetup {
  programs: Programs;
  /** The platform, with every feature of this host's CPU. */
  platform: Platform;
  baseline: CpuBaseline;
  hasExactHoles: boolean;
  hasReflinks: boolean;
  /** Whether a guest can discard the blocks of its deleted files. */
  hasDiscard: boolean;
}

/** Throws `not_installed`, with the reason as a clause, if Firecracker cannot run. As root, it sets up cgroups. */
export async function probeFirecracker({ folder, cpu }: DriverOptions): Promise<FirecrackerSetup> {
  const refuse = (reason: string | undefined): void => {
    if (reason !== undefined) throw notInstalled(reason);
  };
  refuse(await kvmObstacle());
  const firecracker = await findFirecracker();
  const host = await readHostCpu();
  const { vendor, flags, addressBits } = host;
  if (addressBits < MIN_ADDRESS_BITS)
    refuse(`the CPU has ${addressBits} address bits, and growing memory takes ${MIN_ADDRESS_BITS}`);
  refuse(await namespaceObstacle());

  // Root never runs a VM outside a jail.
  const jailer = isRoot() ? (await findJailer(firecracker)).path : undefined;
  if (isRoot()) refuse((await mountObstacle(folder)) ?? (await prepareCgroups()));

  const baseline = await readBaseline(cpu, host);
  const { version, stateFormat } = firecracker;
  return {
    programs: { firecracker: firecracker.path, jailer },
    platform: {
      driver: 'firecracker',
      version,
      accelerator: 'kvm',
      devices: DEVICES,
      cpu: baseline.name,
      cpuFeatures: featuresAmong(flags),
      cpuVendor: vendor,
      hostKernel: release(),
      stateFormat,
    },
    baseline,
    hasExactHoles: await hasExactHoles(folder),
    hasReflinks: await hasReflinks(folder),
    // The feature came late in the development of 1.17.0.
    hasDiscard: !isLater('1.17.0', version) && version !== '1.17.0-dev',
  };
}

/** A jail holds device files and a program, so its file system must be mounted without nodev and noexec. */
async function mountObstacle(folder: string): Promise<string | undefined> {
  const args = ['--noheadings', '--output=OPTIONS', `--target=${folder}`];
  const { stdout } = await execa('findmnt', args, { reject: false });
  const option = /\bno(dev|exec)\b/.exec(stdout.split('\n').at(-1) ?? '')?.[0];
  return option && `${folder} is mounted with ${option}, which a jail cannot work under`;
}
