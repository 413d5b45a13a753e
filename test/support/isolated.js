import { fileURLToPath } from 'node:url';
import { execa } from 'execa';

/**
 * Runs the calling test file again in network and mount namespaces of its own, from which no packet can leave.
 * Returns only in that second run.
 */
export async function isolate(url) {
  if (process.env.TORPOR_TEST_ISOLATED) return void (await execa('ip', ['link', 'set', 'lo', 'up']));
  const user = process.getuid() === 0 ? [] : ['--map-current-user', '--keep-caps'];
  const { exitCode } = await execa(
    'unshare',
    [...user, '--net', '--mount', process.execPath, ...process.execArgv, fileURLToPath(url)],
    { stdio: 'inherit', env: { TORPOR_TEST_ISOLATED: '1' }, reject: false },
  );
  process.exit(exitCode ?? 1);
}
