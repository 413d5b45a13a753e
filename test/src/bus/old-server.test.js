// With Debian 12's own nats-server, which is too old.
import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { delimiter, dirname, join } from 'node:path';
import { before, test } from 'node:test';
import { execa } from 'execa';
import { startNatsServer } from '#dist/hosts/tools/local/nats-server.js';
import { torporIn } from '../../support/cli.js';
import { folderFor } from '../../support/folders.js';
import { until } from '../../support/until.js';
import { provideOldServer } from '../../system/upgrade/release.js';
import { serverFor } from './secured.js';

let program;
before(async () => void (program = await provideOldServer()));

const findingOf = async (folder, env) =>
  JSON.parse((await torporIn(folder, ['doctor', '--json'], { env })).stdout).findings.find(
    ({ name }) => name === 'nats-server',
  );

test('a host and a migration refuse it, and name the remedy', async (t) => {
  const [folder, url] = [await folderFor(t), await serverFor(t, '', { program })];
  for (const args of [['host', '--data-dir', folder], ['migrate']]) {
    const { exitCode, stderr } = await torporIn(folder, args, { env: { NATS_URL: url } });
    assert.equal(exitCode, 2, stderr);
    assert.match(stderr, /runs nats-server 2\.9\.10.*Upgrade it to 2\.10\.27 or later/);
  }
});

test('NATS_SERVER_BIN may not name it', async (t) => {
  const [folder, env] = [await folderFor(t), { NATS_SERVER_BIN: program }];
  const remedy =
    /names nats-server 2\.9\.10, and Torpor needs 2\.10\.27 or later\. Name a newer one, or unset it/;
  assert.match((await torporIn(folder, ['up'], { env })).stderr, remedy);
  const { status, detail } = await findingOf(folder, env);
  assert.deepEqual([status, remedy.test(detail)], ['missing', true]);
});

test("where it is the machine's server, Debian 13's is unpacked into the cache", async (t) => {
  const folder = await folderFor(t);
  const PATH = [dirname(program), process.env.PATH].join(delimiter);
  const env = { PATH, NATS_SERVER_BIN: '', TORPOR_CACHE: join(folder, 'cache') };
  assert.equal((await findingOf(folder, env)).status, 'note');
  const module = JSON.stringify(import.meta.resolve('#dist/hosts/tools/local/nats-program.js'));
  await execa(process.execPath, ['-e', `import(${module}).then((it) => it.provideNatsServer())`], { env });
  const { status, detail } = await findingOf(folder, env);
  assert.deepEqual([status, detail.includes(env.TORPOR_CACHE)], ['ok', true]);
});

test('a private server syncs each write, and waits for an earlier one in its folder to end', async (t) => {
  const folder = await folderFor(t);
  const first = await startNatsServer({ folder, port: undefined });
  t.after(() => first.stop());
  assert.match(await readFile(join(folder, 'nats.conf'), 'utf8'), /sync_interval: always/);

  const order = [];
  const starting = startNatsServer({ folder, port: undefined }).finally(() => order.push('second started'));
  t.after(async () => (await starting).stop());
  const third = await startNatsServer({ folder: join(folder, 'other'), port: undefined });
  await third.stop();
  order.push('first stopped');
  await first.stop();
  await until('the second has started', () => order.length === 2);
  assert.deepEqual(order, ['first stopped', 'second started']);
});
