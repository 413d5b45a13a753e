import assert from 'node:assert/strict';
import { test } from 'node:test';
import { torporIn } from '../../../../support/cli.js';
import { useWorld } from '../../../../support/world.js';

const world = useWorld();

test('a restore with a time goes back to the latest snapshot before it, and can be undone by time too', async () => {
  const before = new Date();
  await world.fork('diary', { keepSnapshots: 5 });
  await assert.rejects(world.client.restore('diary', { at: '0s' }), {
    code: 'not_found',
    message: /no snapshot of its own/,
  });
  const times = {};
  for (const text of ['one', 'two', 'three']) {
    await world.sh('diary', `echo ${text} > /root/note`);
    await world.client.evict('diary');
    times[text] = new Date();
  }
  const noteAt = async (at) => {
    const { wentBackTo } = await world.client.restore('diary', { at });
    assert.ok(new Date(wentBackTo.takenAt) <= at);
    return world.sh('diary', 'cat /root/note');
  };
  assert.equal(await noteAt(times.three), 'three');
  await world.sh('diary', 'echo four > /root/note');
  assert.equal(await noteAt(times.one), 'one');
  assert.equal(await noteAt(new Date()), 'four', 'the state that the rollback replaced is the latest');

  const env = { NATS_URL: world.url };
  const { stderr } = await torporIn(
    world.folder,
    ['vm', 'restore', 'diary', '--at', times.two.toISOString()],
    { env },
  );
  assert.match(stderr, /diary went back to auto-\w+, which was taken at \d{4}-/);
  assert.equal(await world.sh('diary', 'cat /root/note'), 'two');

  await assert.rejects(world.client.restore('diary', { at: before }), {
    code: 'not_found',
    message: /oldest snapshot that diary keeps is from.*keepSnapshots/,
  });
  for (const options of [{ at: '12:00' }, { at: '2026-03-01T12:00:00' }, { at: '1m', snapshot: 'agent' }])
    await assert.rejects(world.client.restore('diary', options), { code: 'invalid_request' });
  assert.equal(await world.sh('diary', 'cat /root/note'), 'two');
});
