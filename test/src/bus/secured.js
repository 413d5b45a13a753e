import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { provideNatsServer } from '#dist/hosts/tools/local/nats-program.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { until } from '../../support/until.js';

/** One server with JetStream and these further settings, for the length of a test. Gives its address. */
export async function serverFor(t, settings, { program = undefined, jetstream = '' } = {}) {
  program ??= await provideNatsServer();
  const folder = await makeFolder();
  const config = `listen: "127.0.0.1:-1"\njetstream { store_dir: "."\n${jetstream} }\n${settings}\n`;
  await writeFile(join(folder, 'nats.conf'), config);
  const child = spawn('setpriv', ['--pdeathsig', 'KILL', program, '-c', 'nats.conf'], { cwd: folder });
  const closed = once(child, 'close');
  t.after(async () => {
    child.kill('SIGKILL');
    await closed;
    await removeFolder(folder);
  });
  let log = '';
  child.stderr.on('data', (data) => (log += data));
  await until('the server is ready', () => {
    if (child.exitCode !== null) throw new Error(log);
    return log.includes('Server is ready');
  });
  return /Listening for client connections on (\S+)/.exec(log)[1];
}
