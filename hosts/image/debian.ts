import { mkdir, readFile, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { remove } from '../extents/files.js';
import { digestOf } from './cache.js';
import { makeExt4, rootSizeMib } from './ext4.js';
import { MODULES, unpackKernel } from './kernel.js';
import { run } from './programs.js';

export const SUITE = 'trixie';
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

const CONFIGURE = [
  // The whole machine is the agent's, so pip needs no virtual environment.
  `printf '[global]\\nbreak-system-packages = true\\nroot-user-action = ignore\\n' >/etc/pip.conf`,
  // Nothing of the machine that built the image stays in it.
  'rm -f /etc/resolv.conf /etc/hostname',
].join('\n');

const readCollectScript = (): Promise<string> => readFile(new URL('./collect.sh', import.meta.url), 'utf8');

export async function debianRecipe(): Promise<string> {
  return digestOf(SUITE, PACKAGES, LEFT_OUT, CONFIGURE, MODULES, await readCollectScript());
}

/** Makes `root.ext4`, `vmlinux`, `modules/` and the supervisor's `runtime/` from Debian's packages. */
export async function buildDebian(folder: string, scratch: string, signal: AbortSignal): Promise<void> {
  const tree = await bootstrap([], await readCollectScript(), scratch, signal);
  const collected = join(scratch, 'collected');
  await rename(join(tree, 'var/tmp/torpor'), collected);
  await makeRoot(tree, folder, scratch);
  await rename(join(collected, 'runtime'), join(folder, 'runtime'));
  await unpackKernel(join(collected, 'kernel.deb'), folder, scratch);
}

/** Makes `root.ext4` with the default image's packages and these. */
export async function buildDebianRoot(
  packages: string[],
  folder: string,
  scratch: string,
  signal: AbortSignal,
): Promise<void> {
  await makeRoot(await bootstrap(packages, '', scratch, signal), folder, scratch);
}

/** Returns the new tree. `script` runs inside it. */
async function bootstrap(
  packages: string[],
  script: string,
  scratch: string,
  signal: AbortSignal,
): Promise<string> {
  const archive = join(scratch, 'root.tar');
  // Without root, mmdebstrap uses a user namespace, or else fakechroot.
  await run(
    'mmdebstrap',
    [
      ...['--variant=apt', '--architectures=amd64', `--include=${[...PACKAGES, ...packages].join(',')}`],
      ...LEFT_OUT.map((pattern) => `--dpkgopt=path-exclude=${pattern}`),
      '--dpkgopt=force-unsafe-io',
      '--dpkgopt=path-include=/usr/share/doc/*/copyright',
      '--customize-hook=chroot "$1" sh -ec "$SCRIPT"',
      ...[SUITE, archive],
    ],
    { env: { SCRIPT: `${script}\n${CONFIGURE}` }, cancelSignal: signal, stdin: 'ignore' },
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
  return tree;
}

async function makeRoot(tree: string, folder: string, scratch: string): Promise<void> {
  const command = makeExt4(tree, join(folder, 'root.ext4'), await rootSizeMib(tree), { journal: false });
  await run('fakeroot', ['-i', 'owners', ...command], { cwd: scratch });
}
