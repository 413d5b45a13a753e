import assert from 'node:assert/strict';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { connect } from 'torpor';
import { provideNatsServer } from '#dist/hosts/tools/local/nats-program.js';
import { sync } from '#dist/src/audit/sync.js';
import { Bus } from '#dist/src/bus/bus.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { until } from '../../support/until.js';
import { eventOf } from './rig.js';

test('the auditor of deploy/nats/roles.conf may do all that a sync needs, and a publisher may not', async (t) => {
  const folder = await makeFolder();
  const roles = await readFile(new URL('../../../deploy/nats/roles.conf', import.meta.url), 'utf8');
  const passwords = [...roles.matchAll(/\$(\w+_PASSWORD)/g)].map(([, name]) => `${name} = "for-tests"\n`);
  await writeFile(join(folder, 'passwords.conf'), passwords.join(''));
  await writeFile(join(folder, 'roles.conf'), roles);
  const flags = ['-c', 'roles.conf', '-a', '127.0.0.1', '-p', '-1', '-js', '-sd', folder];
  const server = execa(await provideNatsServer(), flags, { cwd: folder, reject: false });
  const [opened, log] = [[], []];
  t.after(async () => {
    await Promise.all(opened.map((each) => each.close()));
    server.kill();
    await server;
    await removeFolder(folder);
  });
  server.stderr.on('data', (data) => log.push(data));
  const [, address] = await until('it listens', () =>
    /client connections on (\S+)[^]*is ready/.exec(log.join('')),
  );
  const urlOf = (user) => `nats://${user}:for-tests@${address}`;
  const host = await Bus.connect({ url: urlOf('host'), name: 'host' });
  const [auditor, publisher] = await Promise.all(
    ['auditor', 'publisher'].map((user) => connect({ url: urlOf(user) })),
  );
  opened.push(host, auditor, publisher);
  await ensureStreams(host);

  const syncAs = (client) =>
    sync(client, join(folder, 'audit.sqlite'), {
      signal: t.signal,
      onIncident: ({ message }) => assert.fail(message),
    });
  for (const seq of [1, 2]) {
    await host.events.publish(eventOf('alice', seq));
    assert.deepEqual(await syncAs(auditor), { added: 1, incidents: 0, seq });
  }
  for await (const { id } of auditor.events({ since: '1h', last: 1 })) assert.equal(id, 'uid-alice-2');
  assert.doesNotMatch(log.join(''), /Violation/);
  await assert.rejects(syncAs(publisher), { code: 'forbidden' });
});
