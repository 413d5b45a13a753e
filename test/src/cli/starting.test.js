// Commands that need the addresses of a `torpor up` that is starting. This process stands in for that one.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { writeBusFile } from '#dist/hosts/tools/local/stack.js';
import { isStarting, markStarting } from '#dist/src/bus/connection/starting.js';
import { writeGatewayAccess } from '#dist/src/cli/hosting/local-gateway.js';
import { torporIn } from '../../support/cli.js';
import { folderFor } from '../../support/folders.js';

test('url waits for the start, and prints no address of an earlier run', async (t) => {
  const home = await folderFor(t);
  const server = createServer((socket) => socket.destroy()).listen(0, '127.0.0.1');
  t.after(() => server.close());
  await once(server, 'listening');
  const address = `127.0.0.1:${server.address().port}`;
  await writeGatewayAccess(home, `http://${address}`, 'earlier');

  const markStarted = await markStarting(home);
  const asked = [[], ['--token'], ['--console']].map((flags) => torporIn(home, ['url', ...flags]));
  for (const said of await Promise.all(asked.map(({ stderr }) => once(stderr, 'data'))))
    assert.match(String(said), /is starting/);
  await writeGatewayAccess(home, `http://${address}`, 'new');
  await writeBusFile(home, `nats://${address}`);
  await markStarted();
  assert.deepEqual(
    (await Promise.all(asked)).map(({ stdout }) => stdout),
    [`nats://${address}`, 'new', `http://${address}/#token=new`],
  );

  await once(server.close(), 'close');
  const { exitCode, stderr } = await torporIn(home, ['url', '--gateway']);
  assert.deepEqual([exitCode, /not ready/.test(stderr)], [5, true]);
});

test('nobody waits for a start whose process has ended', async (t) => {
  const home = await folderFor(t);
  const module = JSON.stringify(import.meta.resolve('#dist/src/bus/connection/starting.js'));
  await execa(process.execPath, [
    '-e',
    `import(${module}).then((it) => it.markStarting(process.argv[1]))`,
    home,
  ]);
  assert.deepEqual([existsSync(join(home, 'up.starting')), await isStarting(home)], [true, false]);
});
