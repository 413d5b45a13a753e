// Checks that this machine has what a host and a private bus need, and installs missing packages.
import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { execa } from 'execa';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import { OLDEST_SERVER } from '../../../src/bus/connection/inspect.js';
import { QEMU } from '../../drivers/qemu/cpu.js';
import { freeBytesIn } from '../../snapshots/extents/files.js';
import { cacheFolder } from '../../image/cache.js';
import { KEYRING } from '../../image/debian-package.js';
import { hasDebian } from '../../image/image.js';
import { findProgram } from '../../programs/search.js';
import { isRoot } from '../../programs/user-namespace.js';
import { aptPackagesFor, type Finding } from './finding.js';
import { loadingObstacle, type NativeModule } from './native-modules.js';
import { findNatsServer } from './nats-program.js';

/** The space that the cache and the data folder of a first `torpor up` need together. */
const FREE_GIB_WANTED = 4;

/** The programs that a host needs, each with what it does. */
const PROGRAMS = {
  [QEMU]: 'runs the VMs',
  mmdebstrap: "makes the guest's root disk",
  mke2fs: "makes the guest's disks",
  fakeroot: "keeps the owners of the guest's files",
  cpio: "makes the guest's initramfs",
  zstd: "unpacks the guest's kernel",
  xz: "unpacks the guest's kernel modules",
  gpg: "lets mmdebstrap check Debian's keys",
  setpriv: 'ends the private bus with its host',
};

/** Checks what a host cannot run without. */
export async function checkRequirements(): Promise<Finding[]> {
  if (process.platform !== 'linux' || process.arch !== 'x64') {
    const detail = `A host needs Linux on x86-64, and this is ${process.platform} on ${process.arch}. The client works anywhere.`;
    return [{ name: 'platform', status: 'missing', detail }];
  }
  return Promise.all([
    ...Object.entries(PROGRAMS).map(([name, purpose]) => checkProgram(name, purpose)),
    checkNatsServer(),
    checkCompiler(),
    Promise.resolve(checkKeyring()),
    checkUserIdRange(),
    checkNativeModule('better-sqlite3'),
    checkNativeModule('koffi'),
    checkFreeSpace(),
  ]);
}

/** Checks the requirements, and also the optional features that make a host faster or safer. */
export async function checkMachine(dataDir: string): Promise<Finding[]> {
  const findings = await checkRequirements();
  if (findings.some(({ name, status }) => status === 'missing' && ['platform', 'koffi'].includes(name)))
    return findings;
  // The import is lazy because that module loads Linux's C library through koffi.
  const { checkOptionalFeatures } = await import('./optional-features.js');
  return [...findings, ...(await checkOptionalFeatures(resolve(dataDir)))];
}

/** Installs with apt, through sudo if need be, after saying what it will run. */
export async function installPackages(packages: string[], say: (text: string) => void): Promise<void> {
  if (!(await findProgram('apt-get'))) {
    const message = `Only Debian and Ubuntu can be set up by Torpor. Install the like of: ${packages.join(' ')}`;
    throw new TorporError('not_installed', message);
  }
  const sudo = isRoot() ? [] : ['sudo'];
  const aptOptions = ['-qq', '-o', 'DPkg::Lock::Timeout=120'];
  const apt = [...sudo, 'env', 'DEBIAN_FRONTEND=noninteractive', 'apt-get', ...aptOptions];
  const install = ['install', '--yes', '--no-install-recommends', ...packages];
  const shown = [...sudo, 'apt-get', ...install].join(' ');
  const run = ([file = '', ...args]: string[]): Promise<{ failed: boolean; stderr: string }> =>
    execa(file, args, { stdin: 'inherit', stdout: 'ignore', reject: false });

  say(`Installing with: ${shown}`);
  // One unreachable source fails the update, and the install may still work.
  await run([...apt, 'update']);
  const { failed, stderr } = await run([...apt, ...install]);
  const failure = `The packages could not be installed. Run this yourself:\n  ${shown}\n${stderr}`;
  if (failed) throw new TorporError('not_installed', failure.trim());
}

async function checkProgram(name: string, purpose: string): Promise<Finding> {
  const path = await findProgram(name);
  if (path !== undefined) return { name, status: 'ok', detail: path };
  return { name, status: 'missing', detail: `It ${purpose}.`, packages: aptPackagesFor(name) };
}

async function checkNatsServer(): Promise<Finding> {
  const name = 'nats-server';
  try {
    const found = await findNatsServer();
    if (found) return { name, status: 'ok', detail: `${found.version}, ${found.path}` };
    const detail = `This machine has none of ${OLDEST_SERVER} or later, so "torpor up" unpacks Debian's into the cache.`;
    return { name, status: 'note', detail };
  } catch (error) {
    return { name, status: 'missing', detail: messageOf(error) };
  }
}

async function checkCompiler(): Promise<Finding> {
  const { failed, stdout } = await execa('gcc', ['-print-file-name=libc.a'], { reject: false });
  if (!failed && stdout.startsWith('/')) return { name: 'gcc', status: 'ok', detail: 'can link statically' };
  const packages = aptPackagesFor('gcc', '/usr/include/stdio.h');
  return { name: 'gcc', status: 'missing', detail: "It compiles the guest's init.", packages };
}

function checkKeyring(): Finding {
  const name = "Debian's keys";
  if (existsSync(KEYRING)) return { name, status: 'ok', detail: KEYRING };
  const packages = aptPackagesFor(KEYRING);
  return { name, status: 'missing', detail: "They verify the guest's packages.", packages };
}

/** Without root, mmdebstrap needs a range of user ids, to set the owners of the files that it installs. */
async function checkUserIdRange(): Promise<Finding> {
  const name = 'user namespace';
  if (isRoot()) return { name, status: 'ok', detail: 'not needed by root' };
  const finding = await checkProgram('newuidmap', "lets an ordinary user make the guest's root disk");
  if (finding.status !== 'ok') return finding;
  const { stdout: user } = await execa('id', ['-un'], { reject: false });
  const ranges = await readFile('/etc/subuid', 'utf8').catch(() => '');
  if (ranges.split('\n').some((line) => line.startsWith(`${user}:`)))
    return { name, status: 'ok', detail: 'in /etc/subuid' };
  const remedy = `sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 ${user}`;
  const detail = `You have no range in /etc/subuid, which making the guest's image needs. Run: ${remedy}`;
  return { name, status: (await hasDebian()) ? 'note' : 'missing', detail };
}

async function checkNativeModule(name: NativeModule): Promise<Finding> {
  const obstacle = await loadingObstacle(name);
  if (obstacle === undefined) return { name, status: 'ok', detail: 'loads' };
  return { name, status: 'missing', detail: `It ${obstacle}` };
}

async function checkFreeSpace(folder = cacheFolder()): Promise<Finding> {
  const freeBytes = await freeBytesIn(folder).catch(() => undefined);
  if (freeBytes === undefined) return checkFreeSpace(dirname(folder));
  const freeGib = Math.floor(freeBytes / 2 ** 30);
  const advice = freeGib < FREE_GIB_WANTED ? `; a first start wants ${FREE_GIB_WANTED}` : '';
  const detail = `${freeGib} GiB free in ${folder}${advice}`;
  return { name: 'disk', status: advice ? 'note' : 'ok', detail };
}
