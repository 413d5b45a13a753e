import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { connect } from 'torpor';
import { sync } from '#dist/src/audit/sync.js';
import { Bus } from '#dist/src/bus/bus.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
import { startRolesBus } from '../../support/roles-bus.js';
import { eventOf } from './rig.js';

test('the auditor of deploy/nats/roles.conf may do all that a sync needs, and a publisher may not', async (t) => {
  const { folder, urlOf, log, stop } = await startRolesBus();
  const opened = [];
  t.after(() => Promise.all(opened.map((each) => each.close())).then(stop));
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
