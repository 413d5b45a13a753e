// Builds the guest's root disk and kernel from Debian's packages, which mmdebstrap downloads and installs.
import { chmod, mkdtemp, open, readFile, rename } from 'node:fs/promises';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { isRoot } from '../programs/user-namespace.js';
import { digestOf } from './cache.js';
import { rootExt4Command } from './ext4.js';
import { followInstallation } from './installation-progress.js';
import { MODULES, unpackKernel } from './kernel.js';
import { run } from '../programs/run.js';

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
const EXCLUDED_PATHS = ['/usr/share/doc/*', '/usr/share/man/*', '/usr/share/info/*', '/usr/share/locale/*'];

// Removes the excluded paths, and tells dpkg to skip them from now on. Given those rules as --dpkgopt, mmdebstrap would
// start a Python filter for each base package, which takes a quarter of its time.
const EXCLUDE_SCRIPT = `
cd "$1"
rm -rf ${EXCLUDED_PATHS.map((pattern) => `.${pattern}`).join(' ')}
cat >etc/dpkg/dpkg.cfg.d/torpor <<'END'
${EXCLUDED_PATHS.map((pattern) => `path-exclude=${pattern}`).join('\n')}
path-include=/usr/share/doc/*/copyright
END`;

const CONFIGURE_SCRIPT = [
  // The whole machine is the agent's, so pip needs no virtual environment.
  `printf '[global]\\nbreak-system-packages = true\\nroot-user-action = ignore\\n' >/etc/pip.conf`,
  // Nothing of the machine that built the image stays in it.
  'rm -f /etc/resolv.conf /etc/hostname',
].join('\n');

interface BuildOptions {
  /** The folder that receives the built files. */
  folder: string;
  scratch: string;
  progress: (text: string) => void;
  signal: AbortSignal;
}

const readCollectScript = (): Promise<string> => readFile(new URL('./collect.sh', import.meta.url), 'utf8');

export async function debianRecipe(): Promise<string> {
  return digestOf(SUITE, PACKAGES, EXCLUDED_PATHS, CONFIGURE_SCRIPT, MODULES, await readCollectScript());
}

/** Makes `root.ext4`, `vmlinux`, `modules/` and the system disk's `runtime/` from Debian's packages. */
export async function buildDebian(options: BuildOptions): Promise<void> {
  const { folder, scratch } = options;
  await withTree([], await readCollectScript(), options, async (tree) => {
    const inTree = join(tree, 'var/tmp/torpor');
    const collected = join(scratch, 'collected');
    await run('cp', ['--recursive', '--preserve=mode', inTree, collected]);
    await runAsOwner(['rm', '-rf', inTree]);
    await rename(join(collected, 'runtime'), join(folder, 'runtime'));
    const results = await Promise.allSettled([
      writeRootDisk(tree, options),
      unpackKernel(join(collected, 'kernel.deb'), folder, scratch),
    ]);
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  });
}

/** Makes `root.ext4` with the default image's packages and `packages`. */
export function buildDebianRoot(packages: string[], options: BuildOptions): Promise<void> {
  return withTree(packages, '', options, (tree) => writeRootDisk(tree, options));
}

/** Installs Debian in a temporary folder, runs `script` inside it, and calls `use` with the folder. */
async function withTree(
  packages: string[],
  script: string,
  { progress, signal }: BuildOptions,
  use: (tree: string) => Promise<void>,
): Promise<void> {
  // The root of mmdebstrap's user namespace cannot enter the user's own folders, and /tmp is often in memory.
  const parent = await mkdtemp(join(process.env.TMPDIR || '/var/tmp', 'torpor-debian-'));
  const tree = join(parent, 'root');
  try {
    if (!isRoot()) await chmod(parent, 0o711);
    const args = [
      ['--verbose', `--mode=${isRoot() ? 'root' : 'unshare'}`, '--variant=apt', '--architectures=amd64'],
      `--include=${[...PACKAGES, ...packages].join(',')}`,
      '--dpkgopt=force-unsafe-io',
      `--extract-hook=${EXCLUDE_SCRIPT}`,
      '--customize-hook=chroot "$1" sh -ec "$SCRIPT"',
    ].flat();
    await run('mmdebstrap', [...args, SUITE, tree], {
      cwd: '/',
      stdin: 'ignore',
      stderr: followInstallation(progress),
      cancelSignal: signal,
      env: { SCRIPT: `umask 022\n${script}\n${CONFIGURE_SCRIPT}` },
    });
    await use(tree);
  } finally {
    // Emptying the tree fails, harmlessly, if mmdebstrap did not get as far as making it.
    await runAsOwner(emptyFolderCommand(tree)).catch(() => undefined);
    await run('rm', ['-rf', '--one-file-system', parent]);
  }
}

async function writeRootDisk(tree: string, { folder, progress }: BuildOptions): Promise<void> {
  progress('Writing the root disk');
  await runAsOwner(emptyFolderCommand(join(tree, 'dev')));
  // The owner of the tree cannot enter `folder`, so it gets the disk as an open file.
  const disk = await open(join(folder, 'root.ext4'), 'wx+');
  try {
    await disk.chmod(0o666);
    await runAsOwner(rootExt4Command(tree, '/proc/self/fd/0'), disk.createReadStream());
    await disk.chmod(0o644);
  } finally {
    await disk.close();
  }
}

/** Runs a command as the tree's root user, who sees the true owners of its files. */
function runAsOwner(command: string[], stdin?: Readable): Promise<string> {
  const [program = '', ...args] = [...(isRoot() ? [] : ['mmdebstrap', '--unshare-helper']), ...command];
  return run(program, args, { cwd: '/', stdin: stdin ?? 'ignore' });
}

/** The command leaves alone any file system that is still mounted in the folder. */
function emptyFolderCommand(folder: string): string[] {
  return ['find', folder, '-xdev', '-mindepth', '1', '-delete'];
}
