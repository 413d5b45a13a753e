// A store under a bucket's policy and Object Lock, on a stand-in for Amazon's rules.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { openStore } from '#dist/hosts/snapshots/stores/open-store.js';
import { documentedPolicy, strictS3For } from '../../../support/strict-s3.js';
import { assertKeepsAndCollects } from './whole-life.js';

const AWAY = { code: 'store_unavailable', retryable: true };
const location = 's3://my-bucket/agents';
const policy = await documentedPolicy();
const without = (action) => JSON.parse(JSON.stringify(policy).replace(action, 's3:Nothing'));
after(stopBulkThreads);

test('the documented policy for one prefix is enough', async (t) => {
  await strictS3For(t, { policy });
  await assertKeepsAndCollects(t, location);
});

test('a bucket with Object Lock is written and collected', async (t) => {
  const { versions } = await strictS3For(t, { isLocked: true });
  await assertKeepsAndCollects(t, location);
  assert.ok([...versions.values()].some((kept) => kept[0] !== null && kept.at(-1) === null));
});

test('a refusal is never taken for a missing key', async (t) => {
  const s3 = await strictS3For(t, { policy });
  const store = await openStore({ location });
  await store.put('a/key', Buffer.from('x'));
  assert.deepEqual(
    [await store.get('a/ke'), await store.has('a/ke'), await store.copy('a/ke', 'a/copy')],
    [undefined, false, false],
  );

  s3.policy = without('s3:GetObject');
  await assert.rejects(store.get('a/key'), { ...AWAY, message: /s3:GetObject/ });
  await assert.rejects(store.copy('a/key', 'a/copy'), AWAY);
  assert.equal(await store.has('a/key'), true);
  s3.policy = without('s3:ListBucket');
  for (const call of ['get', 'has'])
    await assert.rejects(store[call]('a/none'), { ...AWAY, message: /s3:ListBucket/ });
  s3.policy = policy;
  for (const elsewhere of ['s3://my-bucket/other', 's3://absent/agents'])
    for (const call of ['get', 'has'])
      await assert.rejects((await openStore({ location: elsewhere }))[call]('a/key'), AWAY);
});

test('a key that another host writes just after a refused read is found', async (t) => {
  const s3 = await strictS3For(t, { policy });
  const store = await openStore({ location });
  s3.onList = () => s3.versions.set('agents/a/key', [{ body: Buffer.from('x'), time: new Date() }]);
  assert.deepEqual([...(await store.get('a/key'))], [...Buffer.from('x')]);
});
