// Checks the optional features of this machine, such as KVM. Without them Torpor is slower or can do less, but works.
// Some checks try the feature: they write a probe file near the data folder, or start a network namespace.
import { dirname } from 'node:path';
import { messageOf } from '../../../schemas/errors.js';
import { cgroupObstacle } from '../../drivers/firecracker/cgroup.js';
import { findFirecracker, findJailer, HOW_TO_INSTALL } from '../../drivers/firecracker/installation.js';
import { kvmObstacle } from '../../drivers/kvm.js';
import { networkObstacle } from '../../network/probe.js';
import { hasReflinks } from '../../snapshots/extents/file-system.js';
import { findProgram, isAccessible } from '../../programs/search.js';
import { isRoot, ownersObstacle } from '../../programs/user-namespace.js';
import { aptPackagesFor, type Finding } from './finding.js';

export function checkOptionalFeatures(dataDir: string): Promise<Finding[]> {
  return Promise.all([
    checkKvm(),
    checkFirecracker(),
    checkJailer(),
    checkCgroups(),
    checkReflinks(dataDir),
    checkNetwork(),
    checkOciTools(),
  ]);
}

function okOrNote(name: string, okDetail: string, problem: string | undefined): Finding {
  return problem === undefined ? { name, status: 'ok', detail: okDetail } : note(name, problem);
}

function note(name: string, detail: string): Finding {
  return { name, status: 'note', detail };
}

async function checkKvm(): Promise<Finding> {
  const obstacle = await kvmObstacle();
  return okOrNote('KVM', 'usable', obstacle && `VMs will be emulated by QEMU, which is slow: ${obstacle}.`);
}

async function checkFirecracker(): Promise<Finding> {
  try {
    const { path, version } = await findFirecracker();
    return { name: 'Firecracker', status: 'ok', detail: `${version}, ${path}` };
  } catch (error) {
    return note('Firecracker', `It is the driver for production, and ${messageOf(error)}. ${HOW_TO_INSTALL}`);
  }
}

async function checkJailer(): Promise<Finding> {
  if (!isRoot()) return note('jailer', 'Only a host that runs as root jails and limits its Firecracker VMs.');
  try {
    return { name: 'jailer', status: 'ok', detail: (await findJailer(await findFirecracker())).path };
  } catch (error) {
    return note('jailer', `Root runs Firecracker only in it, and ${messageOf(error)}.`);
  }
}

async function checkCgroups(): Promise<Finding> {
  const obstacle = await cgroupObstacle();
  const problem = obstacle && `Root cannot run Firecracker: ${obstacle}.`;
  return okOrNote('cgroups', 'v2, with cpu and memory', problem);
}

async function checkReflinks(folder: string): Promise<Finding> {
  if (!(await isAccessible(folder))) return checkReflinks(dirname(folder));
  const cost = `Without them in ${folder}, a snapshot on Firecracker compares all of a disk that was written to, and a fork copies the VM's memory and disk. XFS and btrfs have them.`;
  return okOrNote('reflinks', `in ${folder}`, (await hasReflinks(folder)) ? undefined : cost);
}

async function checkNetwork(): Promise<Finding> {
  const packages: string[] = [];
  for (const program of ['ip', 'nft', 'slirp4netns'])
    if ((await findProgram(program)) === undefined) packages.push(...aptPackagesFor(program));
  const obstacle = await networkObstacle();
  const problem = obstacle && `VMs will have no network: ${obstacle}.`;
  const found = okOrNote('network', 'policies can be enforced', problem);
  return packages.length > 0 ? { ...found, packages } : found;
}

async function checkOciTools(): Promise<Finding> {
  const found = await Promise.all(['skopeo', 'umoci'].map((name) => findProgram(name)));
  const remedy =
    'To build templates on OCI images, run: sudo apt-get install --no-install-recommends skopeo umoci uidmap';
  if (found.includes(undefined)) return note('OCI images', remedy);
  const obstacle = await ownersObstacle();
  return okOrNote('OCI images', 'skopeo and umoci', obstacle && `They cannot be unpacked: ${obstacle}.`);
}
