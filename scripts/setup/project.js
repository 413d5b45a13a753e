// The set-up steps that install the npm packages and build Torpor.
import { execSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { basename, join } from 'node:path';
import { installMissing, missingPackages, PROGRAMS } from './apt.js';
import { run, step } from './steps.js';

const STAGING = '.installing';
const INSTALLED_STAMP = 'node_modules/.torpor-installed';
const SQLITE_ADDON = 'node_modules/better-sqlite3/build/Release/better_sqlite3.node';
/** The last file that build.js writes, so that a build that was stopped does not count. */
const BUILT = 'dist/hosts/drivers/qemu/map-pages.c';
const DECLARED = 'dist/src/client/index.d.ts';

/** On Windows, npm is a batch file. */
export const NPM_OPTIONS = { shell: process.platform === 'win32' };

/** Only better-sqlite3 needs its install script, and `installSqlite` runs that beside the other steps. */
export async function installPackages() {
  const wanted = createHash('sha256')
    .update(readFileSync('package-lock.json'))
    .update(process.versions.modules)
    .digest('hex');
  if (existsSync(INSTALLED_STAMP) && readFileSync(INSTALLED_STAMP, 'utf8') === wanted) return;
  await step('npm packages', async (report) => {
    report('starting');
    rmSync(STAGING, { recursive: true, force: true });
    mkdirSync(STAGING);
    for (const file of ['package.json', '.npmrc']) copyFileSync(file, join(STAGING, file));
    writeFileSync(join(STAGING, 'package-lock.json'), JSON.stringify(lockWithAddresses()));
    let count = 0;
    const onLine = (line) => line.startsWith('npm http fetch') && report(`${++count} fetched`);
    const flags = ['--include=dev', '--include=optional', '--ignore-scripts', '--no-audit', '--no-fund'];
    await run(['npm', 'ci', ...flags, '--loglevel=http', `--prefix=${STAGING}`], { ...NPM_OPTIONS, onLine });
    rmSync('node_modules', { recursive: true, force: true });
    renameSync(join(STAGING, 'node_modules'), 'node_modules');
    rmSync(STAGING, { recursive: true });
  });
  writeFileSync(INSTALLED_STAMP, wanted);
}

/**
 * The lock file names no registry. Without an address, npm first reads the list of all versions of each package,
 * which takes longer than the rest of its work.
 */
function lockWithAddresses() {
  const registry = execSync('npm config get registry', { encoding: 'utf8' }).trim().replace(/\/$/, '');
  const lock = JSON.parse(readFileSync('package-lock.json', 'utf8'));
  for (const [path, entry] of Object.entries(lock.packages).filter(([, { integrity }]) => integrity)) {
    const name = entry.name ?? path.split('node_modules/').at(-1);
    entry.resolved ??= `${registry}/${name}/-/${basename(name)}-${entry.version}.tgz`;
  }
  return lock;
}

/** Takes the prebuilt binary where one can be fetched. Otherwise it compiles one, once `aptIsFree` has settled. */
export async function installSqlite(aptIsFree) {
  if (existsSync(SQLITE_ADDON)) return;
  // A host's database is tiny, so a quick compile is worth more than fast code. Node's own headers save a download.
  const env = { JOBS: 'max', CFLAGS: '-O0', CXXFLAGS: '-O0', ...process.env };
  const prefix = join(process.execPath, '../..');
  if (existsSync(join(prefix, 'include/node/node.h'))) env.npm_config_nodedir ??= prefix;
  await step('SQLite for Node', async (report) => {
    const rebuild = () =>
      run(['npm', 'rebuild', 'better-sqlite3'], { ...NPM_OPTIONS, env, inBackground: true });
    report('fetching a binary, or else compiling one');
    await rebuild().catch(async (error) => {
      if (!aptIsFree || missingPackages(PROGRAMS.compilers).length === 0) throw error;
      report('no binary could be fetched, so it waits for a compiler');
      await aptIsFree;
      await installMissing(PROGRAMS.compilers, 'compiling SQLite');
      report('compiling');
      await rebuild();
    });
  });
}

export async function build() {
  if (existsSync(BUILT) && !hasChangedSince(statSync(BUILT).mtimeMs)) return;
  await step('Torpor', (report) => {
    report('building');
    return run([process.execPath, 'scripts/build.js']);
  });
}

export async function writeDeclarations() {
  if (existsSync(DECLARED)) return;
  await step("The SDK's types", (report) => {
    report('writing');
    const tsc = [process.execPath, 'node_modules/typescript/lib/tsc.js'];
    return run([...tsc, '--noCheck', '--emitDeclarationOnly'], { inBackground: true });
  });
}

function hasChangedSince(timeMs) {
  return ['schemas', 'src', 'hosts']
    .flatMap((root) => readdirSync(root, { recursive: true }).map((path) => join(root, path)))
    .some((path) => statSync(path).mtimeMs > timeMs);
}
