// The released Torpor and the server that it ran on, both kept in the cache.
import { readFile, realpath, rename, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { cached, digestOf } from '#dist/hosts/image/cache.js';
import { unpackPackage } from '#dist/hosts/image/debian-package.js';

const COMMIT = 'e53392ed8c0b5c86ffd078de53ff65d999930c7b';
const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** Gives the folder of the released commit, built. */
export async function buildRelease() {
  const git = (...args) => execa('git', args, { cwd: ROOT, stripFinalNewline: false });
  const { stdout: lock } = await git('show', `${COMMIT}:package-lock.json`).catch((cause) => {
    throw new Error(`The history lacks the release ${COMMIT}. Run "git fetch --unshallow".`, { cause });
  });
  const isSameLock = lock === (await readFile(join(ROOT, 'package-lock.json'), 'utf8'));
  const modules = isSameLock ? await realpath(join(ROOT, 'node_modules')) : undefined;
  return cached('test-release', digestOf(COMMIT, modules, process.versions.modules), async (cwd, scratch) => {
    await git('archive', `--output=${join(scratch, 'release.tar')}`, COMMIT);
    await execa('tar', ['-xf', join(scratch, 'release.tar')], { cwd });
    if (modules) await symlink(modules, join(cwd, 'node_modules'));
    // Its "prepare" script builds it. Node's own headers save better-sqlite3 a download.
    const env = { npm_config_nodedir: join(process.execPath, '../..'), JOBS: 'max', CFLAGS: '-O0' };
    if (modules) await execa(process.execPath, ['scripts/build.js'], { cwd });
    else await execa('npm', ['ci', '--include=dev', '--no-audit', '--no-fund'], { cwd, env });
  });
}

/** Gives the path of Debian 12's nats-server, which is 2.9.10. */
export async function provideOldServer() {
  const folder = await cached('test-old-server', digestOf('bookworm'), async (built, scratch) => {
    const tree = await unpackPackage('nats-server', { suite: 'bookworm', scratch });
    await rename(join(tree, 'usr/sbin/nats-server'), join(built, 'nats-server'));
  });
  return join(folder, 'nats-server');
}
