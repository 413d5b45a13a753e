// Brings a fresh clone to where it can run: packages, build and system programs. It may import only Node's own
// modules, as it runs before anything is installed. With --tests it adds what the linters and tests use.
import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const INSTALLED_STAMP = 'node_modules/.torpor-installed';
const BUILT = 'dist/hosts/guest/supervisor.cjs';
const COMPILERS = { make: 'make', 'g++': 'g++', python3: 'python3' };
const TEST_PROGRAMS = {
  shellcheck: 'shellcheck',
  'clang-format': 'clang-format',
  pyflakes3: 'pyflakes3',
  'qemu-img': 'qemu-utils',
  chromium: 'chromium',
  openssl: 'openssl',
  skopeo: 'skopeo',
  umoci: 'umoci',
  'systemd-analyze': 'systemd',
  '/bin/busybox': 'busybox-static',
  '/usr/sbin/mkfs.xfs': 'xfsprogs',
};

process.chdir(fileURLToPath(new URL('..', import.meta.url)));
const [major = 0, minor = 0] = process.versions.node.split('.').map(Number);
if (major < 20 || (major === 20 && minor < 11))
  stop(`Torpor needs Node 20.11 or later, and this is ${process.version}.`);

installPackages();
if (isBuildStale()) {
  say('Building Torpor');
  if (!run(process.execPath, ['scripts/build.js'])) stop('The build failed.');
}
if (
  !run(process.execPath, ['dist/src/cli/main.js', 'doctor', '--fix'], {
    stdio: ['inherit', 'ignore', 'inherit'],
  })
) {
  run(process.execPath, ['dist/src/cli/main.js', 'doctor']);
  process.exit(1);
}
if (process.argv.includes('--tests')) installPrograms(TEST_PROGRAMS, 'the linters and tests');

function installPackages() {
  const wanted = createHash('sha256')
    .update(readFileSync('package-lock.json'))
    .update(process.versions.modules)
    .digest('hex');
  if (existsSync(INSTALLED_STAMP) && readFileSync(INSTALLED_STAMP, 'utf8') === wanted) return;
  say(
    'Installing the npm packages into node_modules. If better-sqlite3 has no prebuilt binary, it takes a minute to compile.',
  );
  // The journal is tiny, so a quick compile is worth more than fast code. Node's own headers save a download.
  const env = { JOBS: 'max', CFLAGS: '-O0', ...process.env };
  const prefix = dirname(dirname(process.execPath));
  if (existsSync(join(prefix, 'include/node/node.h'))) env.npm_config_nodedir ??= prefix;
  const install = () =>
    run('npm', ['ci', '--include=dev', '--no-audit', '--no-fund', '--loglevel=error'], { env });
  if (!install() && !(installPrograms(COMPILERS, 'compiling better-sqlite3') && install()))
    stop('"npm ci" failed.');
  writeFileSync(INSTALLED_STAMP, wanted);
}

/** Returns whether anything was missing. */
function installPrograms(packages, purpose) {
  const isMissing = (program) => !run('sh', ['-c', 'command -v "$0"', program], { stdio: 'ignore' });
  const missing = Object.entries(packages).flatMap(([program, name]) => (isMissing(program) ? [name] : []));
  if (missing.length === 0) return false;
  say(`Installing with apt-get, for ${purpose}: ${missing.join(' ')}`);
  const [file, ...apt] = [
    ...(process.getuid?.() === 0 ? [] : ['sudo']),
    'env',
    'DEBIAN_FRONTEND=noninteractive',
    'apt-get',
    '-qq',
  ];
  const quiet = { stdio: ['inherit', 'ignore', 'inherit'] };
  run(file, [...apt, 'update'], quiet);
  if (!run(file, [...apt, 'install', '--yes', '--no-install-recommends', ...missing], quiet))
    stop(`Install these yourself: ${missing.join(' ')}`);
  return true;
}

function isBuildStale() {
  if (!existsSync(BUILT)) return true;
  const builtMs = statSync(BUILT).mtimeMs;
  const sources = ['schemas', 'src', 'hosts'].flatMap((root) =>
    readdirSync(root, { recursive: true }).map((path) => join(root, path)),
  );
  return sources.some((path) => statSync(path).mtimeMs > builtMs);
}

function run(file, args, options = {}) {
  return spawnSync(file, args, { stdio: ['inherit', 2, 'inherit'], ...options }).status === 0;
}

function say(text) {
  console.error(text);
}

function stop(text) {
  say(text);
  process.exit(1);
}
