import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { execa } from 'execa';
import { connect } from 'torpor';
import { until } from '../../../support/until.js';
import { startFamily } from './model-family.js';

const fail = () => Promise.reject(new Error('my step'));
const queued = (world, count) =>
  until(`${count} attempts have asked`, async () => {
    return (await world.bus.vms.get('main')).value.vm.lockHolders?.length === count;
  });

/** A process whose attempt has sent "c1", and ends with its input: as a failure if that has any text. */
async function startCaller(t, world) {
  const script = `
    import { text } from 'node:stream/consumers';
    import { connect } from 'torpor';
    const torpor = await connect();
    const step = async (vm) => {
      await vm.send('count', { id: 'c1' });
      console.log('begun');
      if (await text(process.stdin)) throw new Error('my step');
    };
    await torpor.vm('main').attempt(step, { expiry: '2s' }).catch((error) => console.log(error.code));
    await torpor.close();`;
  const caller = execa(process.execPath, ['--input-type=module', '-e', script], {
    env: { NATS_URL: world.url },
    reject: false,
  });
  t.after(() => caller.kill('SIGKILL'));
  await once(caller.stdout, 'data');
  return { caller };
}

test("two clients' attempts take turns, so one's failure never undoes the other's success", async (t) => {
  const { world, main, say, snapshots } = await startFamily(t);
  const other = await connect({ url: world.url });
  t.after(() => other.close());
  let second = Promise.resolve([]);
  const first = main.attempt(async () => {
    await say('main', 'dropped');
    second = other.vm('main').attempt(() => say('main', 'kept'));
    await queued(world, 2);
    await fail();
  });
  await assert.rejects(first, { message: 'my step' });
  assert.deepEqual([await second, await snapshots()], [['m0', 'kept'], []]);
});

test('attempts nest, and those that run side by side on one handle take turns at each depth', async (t) => {
  const { main, say } = await startFamily(t);
  const pair = (depth, inner) =>
    Promise.allSettled([
      main.attempt(() => say('main', `dropped-${depth}`).then(fail)),
      main.attempt(() => say('main', `kept-${depth}`).then(inner)),
    ]);
  await pair(1, () => pair(2));
  assert.deepEqual(await say('main', 'm1'), ['m0', 'kept-1', 'kept-2', 'm1']);
});

test("a rollback keeps another client's work as a snapshot", async (t) => {
  const { client, main, say } = await startFamily(t);
  await assert.rejects(main.attempt(() => say('main', 'theirs').then(fail)));
  await client.restore('main', { snapshot: (await client.get('main')).kept[0].name });
  assert.deepEqual(await say('main', 'm1'), ['m0', 'theirs', 'm1']);
});

test('a turn lasts while its client lives, the wait for it ends, and it expires with the client', async (t) => {
  const { world, main, say } = await startFamily(t);
  const { caller } = await startCaller(t, world);
  await assert.rejects(main.attempt(assert.fail, { wait: '3s' }), { code: 'timeout', message: /not begun/ });
  caller.kill('SIGKILL');
  assert.deepEqual(await main.attempt(() => say('main', 'm1')), ['m0', 'c1', 'm1']);
});

for (const [input, behaviour] of [
  ['fail', 'cannot roll back the next attempt'],
  ['', 'is not told that it succeeded'],
]) {
  test(`a client that was frozen past its turn ${behaviour}`, async (t) => {
    const { world, main, say } = await startFamily(t);
    const { caller } = await startCaller(t, world);
    caller.kill('SIGSTOP');
    await main.attempt(() => say('main', 'm1'));
    caller.kill('SIGCONT');
    caller.stdin.end(input);
    assert.equal((await caller).stdout, 'begun\nconflict');
    assert.deepEqual(await say('main', 'm2'), ['m0', 'c1', 'm1', 'm2']);
  });
}
