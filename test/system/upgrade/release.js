// The released Torpor and the server that it ran on, both kept in the cache.
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { cached, digestOf } from '#dist/hosts/image/cache.js';
import { provideDebianProgram } from '../../support/debian-program.js';
import { withPrebuiltSqlite } from '../../support/sqlite-binary.js';

const COMMIT = 'e53392ed8c0b5c86ffd078de53ff65d999930c7b';
const ROOT = fileURLToPath(new URL('../../..', import.meta.url));

/** Gives the folder of the released commit, built. */
export function buildRelease() {
  return cached('test-release', digestOf(COMMIT, process.versions.modules), async (cwd, scratch) => {
    const archive = join(scratch, 'release.tar');
    await execa('git', ['archive', `--output=${archive}`, COMMIT], { cwd: ROOT }).catch((cause) => {
      throw new Error(`The history lacks the release ${COMMIT}. Run "git fetch --unshallow".`, { cause });
    });
    await execa('tar', ['-xf', archive], { cwd });
    // Its "prepare" script builds it.
    const env = await withPrebuiltSqlite(scratch);
    await execa('npm', ['ci', '--include=dev', '--no-audit', '--no-fund'], { cwd, env });
  });
}

/** Gives the path of Debian 12's nats-server, which is 2.9.10. */
export function provideOldServer() {
  return provideDebianProgram('bookworm', '/usr/sbin/nats-server');
}
