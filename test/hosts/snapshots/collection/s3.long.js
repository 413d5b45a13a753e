import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import { CreateBucketCommand, PutObjectLockConfigurationCommand, S3Client } from '@aws-sdk/client-s3';
import { stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { parseS3 } from '#dist/hosts/snapshots/stores/location.js';
import { openStore } from '#dist/hosts/snapshots/stores/open-store.js';
import { S3Store } from '#dist/hosts/snapshots/stores/s3-store.js';
import { chunkKey } from '#dist/hosts/snapshots/stores/store.js';
import { upload } from '#dist/hosts/snapshots/stores/upload.js';
import { bindStore } from '#dist/hosts/snapshots/collection/bind.js';
import { verifyStore } from '#dist/hosts/snapshots/collection/verify.js';
import { assertDownloads, capture } from '../captures.js';
import { makeFolder, removeFolder } from '../../../support/folders.js';
import { startS3 } from '../../../support/s3.js';
import { documentedPolicy } from '../../../support/strict-s3.js';
import { range } from '../../../support/until.js';
import { emptyBus, fleet } from './fleet.js';
import { assertKeepsAndCollects } from './whole-life.js';

const AWAY = { code: 'store_unavailable', retryable: true };

let folder, s3;
before(async () => {
  folder = await makeFolder();
  const policy = await documentedPolicy();
  // SeaweedFS 4.18 takes the prefix of a listing for a part of its resource.
  policy.Statement[1].Resource = policy.Statement.map(({ Resource }) => Resource);
  s3 = await startS3(join(folder, 's3'), policy);
  Object.assign(process.env, s3.env);
});
after(async () => {
  await s3?.stop();
  await stopBulkThreads();
  await removeFolder(folder);
});

test('encrypted snapshots are stored, set aside, put back, freed and verified', async (t) => {
  const keyFile = join(folder, 'key');
  await writeFile(keyFile, `${randomBytes(32).toString('base64')}\n`);
  const { bus, store, stored, setVm, setSnapshot, gc } = await fleet(t, {
    location: `${s3.location}/a b/`,
    keyFile,
  });
  const [late] = [await stored(randomBytes(3 << 20)), await stored('unused')];
  assert.equal((await gc()).setAsideObjects, 5);
  await setVm('a', late);
  await setSnapshot('named', late);
  await assertDownloads(late, store);
  const { putBackObjects, freedObjects } = await gc();
  assert.deepEqual([putBackObjects, freedObjects], [3, 2]);
  assert.deepEqual((await verifyStore(bus, store)).hurt, []);

  const key = chunkKey(late.manifest.parts.memory.chunks[0].digest);
  await store.put(key, Buffer.from('rot'));
  await assert.rejects(assertDownloads(late, store), { code: 'snapshot_damaged' });
  const faults = [`${key} fails its checksum`];
  assert.deepEqual((await verifyStore(bus, store)).hurt, [
    { kind: 'vm', name: 'a', faults },
    { kind: 'snapshot', name: 'named', faults },
  ]);
});

test('a bucket with Object Lock works for a user who may use only one prefix', async (t) => {
  const [admin, Bucket] = [
    new S3Client({ endpoint: s3.env.AWS_ENDPOINT_URL, forcePathStyle: true }),
    'my-bucket',
  ];
  const Rule = { DefaultRetention: { Mode: 'COMPLIANCE', Days: 1 } };
  await admin.send(new CreateBucketCommand({ Bucket, ObjectLockEnabledForBucket: true }));
  await admin.send(
    new PutObjectLockConfigurationCommand({
      Bucket,
      ObjectLockConfiguration: { ObjectLockEnabled: 'Enabled', Rule },
    }),
  );
  admin.destroy();
  Object.assign(process.env, s3.limited);
  t.after(() => Object.assign(process.env, s3.env));
  await assertKeepsAndCollects(t, 's3://my-bucket/agents');
  await assert.rejects((await openStore({ location: 's3://my-bucket/other' })).has('key'), AWAY);
});

test('uploads that are stuck hold up no download', async () => {
  const [store, snapshot] = [
    await openStore({ location: `${s3.location}/stuck` }),
    await capture(folder, 'ready'),
  ];
  await upload(snapshot, store);
  let release;
  const gate = new Promise((resolve) => (release = resolve));
  const stuck = { ...store, put: () => gate };
  const others = await Promise.all(range(12).map((index) => capture(folder, `stuck ${index}`)));
  const uploads = Promise.all(others.map((other) => upload(other, stuck)));
  await assertDownloads(snapshot, stuck);
  release();
  await uploads;
});

test('a missing bucket is an outage', async () => {
  const store = await openStore({ location: 's3://absent' });
  await assert.rejects(store.get('key'), AWAY);
  await assert.rejects(store.has('key'), AWAY);
});

test('a call to a server that hangs is given up', async (t) => {
  s3.pause();
  t.after(s3.resume);
  await assert.rejects(new S3Store(parseS3(s3.location), 100).get('key'), AWAY);
});

test('a host starts while the store is away, and binds it when it is back', async (t) => {
  const { bus } = await emptyBus(t);
  const [location, snapshot] = [`${s3.location}/outage`, await capture(folder, 'before')];
  await upload(snapshot, await openStore({ location }));
  await s3.stop();
  const { store, outage: away } = await bindStore(bus, await openStore({ location }));
  assert.equal(away.code, AWAY.code);
  await assert.rejects(assertDownloads(snapshot, store), AWAY);
  await s3.start();
  await assertDownloads(snapshot, store);
  assert.ok(await store.has('store.json'));
});
