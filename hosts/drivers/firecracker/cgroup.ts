// Limits a jailed VM's CPU and memory, with a cgroup that is named after the VM's uid. Making the cgroup also claims
// that uid, so no other worker on this host can use it.
import { randomInt } from 'node:crypto';
import { constants } from 'node:fs';
import { mkdir, readFile, rmdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { hasCode, messageOf } from '../../../schemas/errors.js';
import { isAccessible } from '../../programs/search.js';
import { isRoot } from '../../programs/user-namespace.js';

const ROOT = '/sys/fs/cgroup';
const PARENT = 'torpor';
const UID_FILE = 'uid';
/** The VMs' uids lie above the ranges that systemd and container tools hand out. */
const FIRST_UID = 1_900_000_000;
const UID_COUNT = 100_000_000;
const CPU_PERIOD_US = 100_000;
/** Added to the guest's limits, for Firecracker's threads and the page cache of the files that it writes. */
const VMM_CPUS = 0.5;
const VMM_MEMORY_MIB = 128;
const RELEASE_TIMEOUT_MS = 30_000;

/** Returns why VMs cannot be given cgroups, or undefined if they can. It changes nothing. */
export async function cgroupObstacle(): Promise<string | undefined> {
  const controllers = await readFile(join(ROOT, 'cgroup.controllers'), 'utf8').catch(() => undefined);
  if (controllers === undefined)
    return `${ROOT} is not cgroup v2 (boot with systemd.unified_cgroup_hierarchy=1)`;
  const missing = ['cpu', 'memory'].filter((name) => !controllers.split(/\s/).includes(name));
  if (missing.length > 0) return `cgroup v2 lacks the controller ${missing.join(' and ')}`;
  // Only root makes cgroups, and another user cannot tell whether root may write there.
  if (!isRoot()) return undefined;
  return (await isAccessible(ROOT, constants.W_OK)) ? undefined : `${ROOT} is read-only`;
}

/** Makes the VMs' parent cgroup, and enables its controllers from the host's root cgroup down. Returns any failure. */
export async function prepareCgroups(): Promise<string | undefined> {
  const obstacle = await cgroupObstacle();
  if (obstacle !== undefined) return obstacle;
  try {
    for (const group of [ROOT, join(ROOT, PARENT)]) {
      await mkdir(group, { recursive: true });
      await writeFile(join(group, 'cgroup.subtree_control'), '+cpu +memory');
    }
    return undefined;
  } catch (error) {
    return `cgroups cannot be set up (${messageOf(error)}); in a container, use the host's cgroup namespace`;
  }
}

export function cgroupOf(uid: number): string {
  return `${PARENT}/${uid}`;
}

/** Makes a cgroup for an unused uid, notes the uid in the machine's folder, and returns the uid. */
export async function claimCgroup(folder: string, vcpus: number): Promise<number> {
  const uid = FIRST_UID + randomInt(UID_COUNT);
  const group = join(ROOT, cgroupOf(uid));
  // `mkdir` returns undefined if the cgroup exists, which means that the uid is in use.
  if ((await mkdir(group, { recursive: true })) === undefined) return claimCgroup(folder, vcpus);
  await writeFile(join(folder, UID_FILE), String(uid)).catch(async (error: unknown) => {
    await rmdir(group);
    throw error;
  });
  await writeFile(join(group, 'cpu.max'), `${(vcpus + VMM_CPUS) * CPU_PERIOD_US} ${CPU_PERIOD_US}`);
  await writeIfExists(join(group, 'memory.swap.max'), '0');
  return uid;
}

export async function limitMemory(uid: number, guestMib: number): Promise<void> {
  // The last term is a margin for overhead that grows with the guest, such as page tables.
  const limitMib = guestMib + VMM_MEMORY_MIB + Math.ceil(guestMib / 128);
  await writeFile(join(ROOT, cgroupOf(uid), 'memory.max'), `${limitMib}M`);
}

/** Removes the machine's cgroup, if any, and kills all in it, even a VMM that has wiped its command line. */
export async function releaseCgroup(folder: string): Promise<void> {
  const uid = Number(await readFile(join(folder, UID_FILE), 'utf8').catch(() => ''));
  if (!(uid > 0)) return;
  const group = join(ROOT, cgroupOf(uid));
  for (const deadline = performance.now() + RELEASE_TIMEOUT_MS; ;) {
    try {
      await writeIfExists(join(group, 'cgroup.kill'), '1');
      await rmdir(group);
      return;
    } catch (error) {
      if (hasCode(error, 'ENOENT', 'ENODEV')) return;
      if (!hasCode(error, 'EBUSY') || performance.now() > deadline) throw error;
    }
    await setTimeout(5);
  }
}

/** Not every kernel has every cgroup file. */
async function writeIfExists(file: string, value: string): Promise<void> {
  if (await isAccessible(file)) await writeFile(file, value);
}
