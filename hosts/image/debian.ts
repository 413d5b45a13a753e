import { mkdir, readFile, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { remove } from '../extents/files.js';
import { digestOf } from './cache.js';
import { makeExt4 } from './ext4.js';
import { MODULES, unpackKernel } from './kernel.js';
import { run } from './programs.js';

export const SUITE = 'trixie';
const ROOT_MIB = 1024;
const PACKAGES = [
  'nodejs',
  'npm',
  'python3',
  'python3-pip',
  'python3-venv',
  'git',
  'curl',
  'ca-certificates',
  'procps',
];
const LEFT_OUT = ['/usr/share/doc/*', '/usr/share/man/*', '/usr/share/info/*', '/usr/share/locale/*'];

const readCollectScript = (): Promise<string> => readFile(new URL('./collect.sh', import.meta.url), 'utf8');

export async function debianRecipe(): Promise<string> {
  return digestOf(SUITE, ROOT_MIB, PACKAGES, LEFT_OUT, MODULES, await readCollectScript());
}

/** Makes `root.ext4`, `vmlinux`, `modules/` and the supervisor's `runtime/` from Debian's packages. */
export async function buildDebian(folder: string, scratch: string, signal: AbortSignal): Promise<void> {
  const archive = join(scratch, 'root.tar');
  // Without root, mmdebstrap uses a user namespace, or else fakechroot.
  await run(
    'mmdebstrap',
    [
      ...['--variant=apt', '--architectures=amd64', `--include=${PACKAGES.join(',')}`],
      ...LEFT_OUT.map((pattern) => `--dpkgopt=path-exclude=${pattern}`),
      '--dpkgopt=path-include=/usr/share/doc/*/copyright',
      '--customize-hook=chroot "$1" sh -c "$COLLECT"',
      ...[SUITE, archive],
    ],
    { env: { COLLECT: await readCollectScript() }, cancelSignal: signal, stdin: 'ignore' },
  );

  // fakeroot carries the files' owners from the archive to the disk, which an ordinary user could not.
  const tree = join(scratch, 'root');
  await mkdir(tree);
  await run(
    'fakeroot',
    ['-s', 'owners', 'tar', '--numeric-owner', '--exclude=./dev/*', '-xf', archive, '-C', tree],
    { cwd: scratch },
  );
  await remove(archive);
  const collected = join(scratch, 'collected');
  await rename(join(tree, 'var/tmp/torpor'), collected);
  await run(
    'fakeroot',
    ['-i', 'owners', ...makeExt4(tree, join(folder, 'root.ext4'), ROOT_MIB, { journal: false })],
    { cwd: scratch },
  );

  await rename(join(collected, 'runtime'), join(folder, 'runtime'));
  await unpackKernel(join(collected, 'kernel.deb'), folder, scratch);
}
