// What decides how VMs are run here. Torpor works without any of it, only slower or with less.
import { dirname } from 'node:path';
import { messageOf } from '../../../schemas/errors.js';
import { cgroupObstacle } from '../../drivers/firecracker/cgroup.js';
import { findFirecracker, findJailer, HOW_TO_INSTALL } from '../../drivers/firecracker/installation.js';
import { kvmObstacle } from '../../drivers/kvm.js';
import { networkObstacle } from '../../network/probe.js';
import { hasReflinks } from '../../snapshots/extents/file-system.js';
import { findProgram, isAccessible } from '../../programs/search.js';
import { isRoot, ownersObstacle } from '../../programs/user-namespace.js';
import type { Finding } from './requirements.js';

const NETWORK_PACKAGES = { ip: 'iproute2', nft: 'nftables', slirp4netns: 'slirp4netns' };

export function examineVirtualization(dataDir: string): Promise<Finding[]> {
  return Promise.all([kvm(), firecracker(), jailer(), cgroups(), reflinks(dataDir), network(), images()]);
}

function finding(name: string, good: string, bad: string | undefined): Finding {
  return bad === undefined ? { name, status: 'ok', detail: good } : { name, status: 'note', detail: bad };
}

async function kvm(): Promise<Finding> {
  const obstacle = await kvmObstacle();
  return finding('KVM', 'usable', obstacle && `VMs will be emulated by QEMU, which is slow: ${obstacle}.`);
}

async function firecracker(): Promise<Finding> {
  try {
    const { path, version } = await findFirecracker();
    return finding('Firecracker', `${version}, ${path}`, undefined);
  } catch (error) {
    return finding(
      'Firecracker',
      '',
      `It is the driver for production, and ${messageOf(error)}. ${HOW_TO_INSTALL}`,
    );
  }
}

async function jailer(): Promise<Finding> {
  if (!isRoot())
    return finding('jailer', '', 'Only a host that runs as root jails and limits its Firecracker VMs.');
  try {
    return finding('jailer', (await findJailer(await findFirecracker())).path, undefined);
  } catch (error) {
    return finding('jailer', '', `Root runs Firecracker only in it, and ${messageOf(error)}.`);
  }
}

async function cgroups(): Promise<Finding> {
  const obstacle = await cgroupObstacle();
  return finding(
    'cgroups',
    'v2, with cpu and memory',
    obstacle && `Root cannot run Firecracker: ${obstacle}.`,
  );
}

async function reflinks(folder: string): Promise<Finding> {
  if (!(await isAccessible(folder))) return reflinks(dirname(folder));
  const cost = `Without them in ${folder}, each wake on Firecracker copies the VM's memory and what it wrote to its disk. XFS and btrfs have them.`;
  return finding('reflinks', `in ${folder}`, (await hasReflinks(folder)) ? undefined : cost);
}

async function network(): Promise<Finding> {
  const packages: string[] = [];
  for (const [program, aptPackage] of Object.entries(NETWORK_PACKAGES))
    if ((await findProgram(program)) === undefined) packages.push(aptPackage);
  const obstacle = await networkObstacle();
  const found = finding(
    'network',
    'policies can be enforced',
    obstacle && `VMs will have no network: ${obstacle}.`,
  );
  return packages.length > 0 ? { ...found, packages } : found;
}

async function images(): Promise<Finding> {
  const found = await Promise.all(['skopeo', 'umoci'].map((name) => findProgram(name)));
  const remedy =
    'To build templates on OCI images, run: sudo apt-get install --no-install-recommends skopeo umoci uidmap';
  if (found.includes(undefined)) return finding('OCI images', '', remedy);
  const obstacle = await ownersObstacle();
  return finding('OCI images', 'skopeo and umoci', obstacle && `They cannot be unpacked: ${obstacle}.`);
}
