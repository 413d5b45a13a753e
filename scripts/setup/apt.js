// Installs missing system programs with apt. `torpor doctor` checks the machine fully, but only once Torpor is built,
// so this reads the same list of packages and lets apt begin at once.
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { delimiter, resolve } from 'node:path';
import { run, say, step } from './steps.js';

const isRoot = process.getuid?.() === 0;
export const SUDO = isRoot ? [] : ['sudo'];

// Node 20 cannot import a .ts file by its path, but this one is also valid JavaScript.
const source = readFileSync(new URL('../../hosts/tools/local/apt-packages.ts', import.meta.url), 'base64');
const { IMAGE_PACKAGES, HOST_PACKAGES } = await import(`data:text/javascript;base64,${source}`);

/** For each purpose: the programs or files that it needs, and the package that provides each. */
export const PROGRAMS = {
  image: IMAGE_PACKAGES,
  host: HOST_PACKAGES,
  compilers: { make: 'make', 'g++': 'g++', python3: 'python3' },
  tests: {
    git: 'git',
    curl: 'curl',
    python3: 'python3',
    shellcheck: 'shellcheck',
    'clang-format': 'clang-format',
    '/usr/share/doc/python3-venv': 'python3-venv',
    'qemu-img': 'qemu-utils',
    openssl: 'openssl',
    skopeo: 'skopeo',
    umoci: 'umoci',
    '/bin/busybox': 'busybox-static',
    'mkfs.xfs': 'xfsprogs',
  },
  longTests: {
    chromium: 'chromium',
    'systemd-analyze': 'systemd',
  },
};

const FOLDERS = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin', '/sbin'];
const isInstalled = (name) => FOLDERS.some((folder) => existsSync(resolve(folder, name)));
let areListsFresh = false;

export function missingPackages(programs) {
  return Object.entries(programs).flatMap(([name, aptPackage]) => (isInstalled(name) ? [] : [aptPackage]));
}

/** Only one call may run at a time. */
export async function installMissing(programs, purpose) {
  const packages = missingPackages(programs);
  if (packages.length === 0) return;
  if (!isInstalled('apt-get'))
    throw new Error(
      `Only Debian and Ubuntu are set up by Torpor. Install the like of: ${packages.join(' ')}`,
    );
  const install = ['install', '--yes', '--no-install-recommends', ...packages];
  const shown = [...SUDO, 'apt-get', ...install].join(' ');
  say(`For ${purpose}: ${shown}`);
  if (!canBeRoot())
    throw new Error(`sudo is missing, or refused. Run this as root, and try again:\n  ${shown}`);

  const apt = [...SUDO, 'env', 'DEBIAN_FRONTEND=noninteractive', 'apt-get'];
  const settings = ['-o', 'DPkg::Lock::Timeout=120', '-o', 'Dpkg::Use-Pty=0'];
  await step(`Programs for ${purpose}`, async (report) => {
    report("reading apt's lists");
    // One unreachable source fails the update, and the install may still work.
    if (!areListsFresh) await run([...apt, 'update']).catch(() => undefined);
    areListsFresh = true;
    report('downloading');
    const onLine = (line) => {
      const [doing] = /^(Unpacking|Setting up) [^ :]+|^Waiting for cache lock/.exec(line) ?? [];
      if (doing) report(doing);
    };
    await run([...apt, ...settings, ...install], { onLine });
  });
}

/** sudo may ask for a password here. The call blocks, so the progress display cannot draw over the prompt. */
export function canBeRoot() {
  return isRoot || spawnSync('sudo', ['true'], { stdio: 'inherit' }).status === 0;
}
