// What a machine needs to run a host and a private bus, and how to get it.
import { access, readFile } from 'node:fs/promises';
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
import { loadingObstacle, type NativeModule } from './native-modules.js';
import { findNatsServer } from './nats-program.js';

/** The space that the cache and the data folder of a first `torpor up` need together. */
const FREE_GIB_WANTED = 4;

export interface Finding {
  name: string;
  /** Only `missing` stops Torpor from running. */
  status: 'ok' | 'note' | 'missing';
  detail: string;
  /** The Debian or Ubuntu packages that provide it, if it is missing. */
  packages?: string[];
}

const PROGRAMS: [program: string, aptPackage: string, purpose: string][] = [
  [QEMU, 'qemu-system-x86', 'runs the VMs'],
  ['mmdebstrap', 'mmdebstrap', "makes the guest's root disk"],
  ['mke2fs', 'e2fsprogs', "makes the guest's disks"],
  ['fakeroot', 'fakeroot', "keeps the owners of the guest's files"],
  ['cpio', 'cpio', "makes the guest's initramfs"],
  ['zstd', 'zstd', "unpacks the guest's kernel"],
  ['xz', 'xz-utils', "unpacks the guest's kernel modules"],
  ['gpg', 'gpg', "lets mmdebstrap check Debian's keys"],
  ['setpriv', 'util-linux', 'ends the private bus with its host'],
];

/** What a host cannot run without. */
export async function examine(): Promise<Finding[]> {
  if (process.platform !== 'linux' || process.arch !== 'x64') {
    const detail = `A host needs Linux on x86-64, and this is ${process.platform} on ${process.arch}. The client works anywhere.`;
    return [{ name: 'platform', status: 'missing', detail }];
  }
  return Promise.all([
    ...PROGRAMS.map(([name, aptPackage, purpose]) => program(name, aptPackage, purpose)),
    natsServer(),
    compiler(),
    keyring(),
    rootless(),
    nativeModule('better-sqlite3'),
    nativeModule('koffi'),
    space(),
  ]);
}

/** Also what makes it fast and safe. */
export async function examineAll(dataDir: string): Promise<Finding[]> {
  const findings = await examine();
  if (findings.some(({ name, status }) => status === 'missing' && ['platform', 'koffi'].includes(name)))
    return findings;
  // It loads Linux's C library, through koffi.
  const { examineVirtualization } = await import('./virtualization.js');
  return [...findings, ...(await examineVirtualization(resolve(dataDir)))];
}

/** Installs with apt, through sudo if need be, after saying what it will run. */
export async function installPackages(packages: string[], say: (text: string) => void): Promise<void> {
  if (!(await findProgram('apt-get'))) {
    throw new TorporError(
      'not_installed',
      `Only Debian and Ubuntu can be set up by Torpor. Install the like of: ${packages.join(' ')}`,
    );
  }
  const sudo = isRoot() ? [] : ['sudo'];
  const apt = [
    ...sudo,
    'env',
    'DEBIAN_FRONTEND=noninteractive',
    'apt-get',
    '-qq',
    '-o',
    'DPkg::Lock::Timeout=120',
  ];
  const install = ['install', '--yes', '--no-install-recommends', ...packages];
  const shown = [...sudo, 'apt-get', ...install].join(' ');
  const run = ([file = '', ...args]: string[]): Promise<{ failed: boolean; stderr: string }> =>
    execa(file, args, { stdin: 'inherit', stdout: 'ignore', reject: false });

  say(`Installing with: ${shown}`);
  // One unreachable source fails the update, and the install may still work.
  await run([...apt, 'update']);
  const { failed, stderr } = await run([...apt, ...install]);
  if (failed)
    throw new TorporError(
      'not_installed',
      `The packages could not be installed. Run this yourself:\n  ${shown}\n${stderr}`.trim(),
    );
}

async function program(name: string, aptPackage: string, purpose: string): Promise<Finding> {
  const path = await findProgram(name);
  if (path !== undefined) return { name, status: 'ok', detail: path };
  return { name, status: 'missing', detail: `It ${purpose}.`, packages: [aptPackage] };
}

async function natsServer(): Promise<Finding> {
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

async function compiler(): Promise<Finding> {
  const { failed, stdout } = await execa('gcc', ['-print-file-name=libc.a'], { reject: false });
  if (!failed && stdout.startsWith('/')) return { name: 'gcc', status: 'ok', detail: 'can link statically' };
  return {
    name: 'gcc',
    status: 'missing',
    detail: "It compiles the guest's init.",
    packages: ['gcc', 'libc6-dev'],
  };
}

async function keyring(): Promise<Finding> {
  const name = "Debian's keys";
  return access(KEYRING).then(
    (): Finding => ({ name, status: 'ok', detail: KEYRING }),
    (): Finding => ({
      name,
      status: 'missing',
      detail: "They verify the guest's packages.",
      packages: ['debian-archive-keyring'],
    }),
  );
}

/** mmdebstrap must own the files that it installs. */
async function rootless(): Promise<Finding> {
  const name = 'user namespace';
  if (isRoot()) return { name, status: 'ok', detail: 'not needed by root' };
  const finding = await program('newuidmap', 'uidmap', "lets an ordinary user make the guest's root disk");
  if (finding.status !== 'ok') return finding;
  const { stdout: user } = await execa('id', ['-un'], { reject: false });
  const ranges = await readFile('/etc/subuid', 'utf8').catch(() => '');
  if (ranges.split('\n').some((line) => line.startsWith(`${user}:`)))
    return { name, status: 'ok', detail: 'in /etc/subuid' };
  const remedy = `sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 ${user}`;
  return {
    name,
    status: (await hasDebian()) ? 'note' : 'missing',
    detail: `You have no range in /etc/subuid, which making the guest's image needs. Run: ${remedy}`,
  };
}

async function nativeModule(name: NativeModule): Promise<Finding> {
  const obstacle = await loadingObstacle(name);
  return obstacle === undefined
    ? { name, status: 'ok', detail: 'loads' }
    : { name, status: 'missing', detail: `It ${obstacle}` };
}

async function space(folder = cacheFolder()): Promise<Finding> {
  const freeBytes = await freeBytesIn(folder).catch(() => undefined);
  if (freeBytes === undefined) return space(dirname(folder));
  const freeGib = Math.floor(freeBytes / 2 ** 30);
  const advice = freeGib < FREE_GIB_WANTED ? `; a first start wants ${FREE_GIB_WANTED}` : '';
  return {
    name: 'disk',
    status: advice ? 'note' : 'ok',
    detail: `${freeGib} GiB free in ${folder}${advice}`,
  };
}
