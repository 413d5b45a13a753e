// The private bus of `torpor up` on a small disk, which it shares with a host that has the model driver.
import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { connect } from 'torpor';
import { startRestartingServer } from '#dist/hosts/tools/local/restarting-server.js';
import { startNatsServer } from '#dist/hosts/tools/local/nats-server.js';
import { modelHost } from '../../support/model-fleet.js';
import { folderFor } from '../../support/folders.js';
import { isolate } from '../../support/isolated.js';
import { range, until } from '../../support/until.js';
import { SmallDisk } from './small-disk.js';

await isolate(import.meta.url);

async function startOnSmallDisk(t) {
  const disk = await SmallDisk.mount(64);
  const rig = { disk, said: [], folder: join(disk.folder, 'bus') };
  const say = (...words) => rig.said.push(words.at(-1));
  rig.start = async () => {
    rig.server = await startRestartingServer(rig.folder, undefined, { warn: say, error: say });
    const { url } = rig.server;
    rig.host = modelHost()({ url, dataDir: join(disk.folder, 'host'), store: join(disk.folder, 'store') });
    await rig.host.start();
    rig.client ??= await connect({ url });
  };
  t.after(async () => {
    await Promise.all([rig.client?.close(), rig.host?.stop('SIGKILL')]);
    await rig.server?.stop();
    await disk.unmount();
    if (process.env.TORPOR_DEBUG) console.error(rig.said, rig.host.log);
  });
  await rig.start();
  await rig.client.create('alice');
  return rig;
}

/** Posts until the bus refuses, and gives the ids that it acknowledged. */
async function postUntilFull({ client }, prefix) {
  const acknowledged = [];
  const postAll = async () => {
    for (const number of range(100)) {
      await client.post('alice', `count ${'x'.repeat(1500)}`, { id: `${prefix}-${number}` });
      acknowledged.push(`${prefix}-${number}`);
    }
  };
  await assert.rejects(postAll(), { code: 'disk_full', retryable: true, message: /Free some space/ });
  return acknowledged;
}

const told = (rig, pattern, count = 1) =>
  until(`it has said ${pattern}`, () => rig.said.filter((line) => pattern.test(line)).length >= count);

test('a full disk gives disk_full, and with room again each acknowledged message is answered once', async (t) => {
  const rig = await startOnSmallDisk(t);
  const expected = [];
  for (const round of range(2)) {
    await rig.disk.fill();
    expected.push(...(await postUntilFull(rig, `round-${round}`)));
    await told(rig, /is full/, round);
    await rig.disk.free();
    await told(rig, /is running again/, round);
    expected.push(`after-${round}`);
    assert.deepEqual((await rig.client.send('alice', 'count', { id: expected.at(-1) })).json(), expected);
  }
  await rig.client.evict('alice');
  assert.deepEqual(await rig.client.listLetters('alice'), []);
});

test('it stops on a full disk, refuses to start on one, and starts with all its data once there is room', async (t) => {
  const rig = await startOnSmallDisk(t);
  await rig.client.send('alice', 'count', { id: 'before' });
  await rig.disk.fill();
  const acknowledged = await postUntilFull(rig, 'full');
  await rig.host.stop('SIGKILL');
  await rig.server.stop();
  await assert.rejects(rig.start(), { code: 'disk_full', message: /needs 16 MiB to start/ });

  await rig.disk.free();
  await rig.start();
  const seen = (await rig.client.send('alice', 'count', { id: 'after' })).json();
  assert.deepEqual(seen, ['before', ...acknowledged, 'after']);
});

test('a server that hangs still ends with the process that started it', async (t) => {
  const folder = await folderFor(t);
  const module = JSON.stringify(import.meta.resolve('#dist/hosts/tools/local/nats-server.js'));
  const script = `const { pid } = await (await import(${module})).startNatsServer({ folder: process.argv[1] });
    process.kill(pid, 'SIGSTOP');
    console.log(pid);
    process.kill(process.pid, 'SIGKILL');`;
  const { stdout } = await execa(process.execPath, ['--input-type=module', '-e', script, folder], {
    reject: false,
  });
  assert.match(stdout, /^\d+$/);
  const next = await startNatsServer({ folder, port: undefined });
  t.after(() => next.stop());
  assert.equal(await readFile(`/proc/${stdout}/cmdline`, 'utf8').catch(() => ''), '');
});
