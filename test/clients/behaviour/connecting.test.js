// Credentials, TLS and permissions, with each client.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { cp, readFile, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { after } from 'node:test';
import { nkeys } from '@nats-io/transport-node';
import { execa } from 'execa';
import { Bus } from '#dist/src/bus/bus.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
import { serverFor } from '../../src/bus/secured.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { DEPLOYED } from '../../system/deploy/bus.js';
import { all, testSdks } from '../support/clients.js';

const folder = await makeFolder();
after(() => removeFolder(folder));
const path = (name) => join(folder, name);
await execa(join(DEPLOYED, 'make-secrets.sh'), [path('ours'), '127.0.0.1']);
await execa(join(DEPLOYED, 'make-secrets.sh'), [path('theirs'), 'localhost']);

const refused = (message) => ({ code: 'bus_unavailable', message });
const seedOf = (pair) => Buffer.from(pair.getSeed()).toString();

async function fileWith(text) {
  const file = path(randomUUID());
  await writeFile(file, text);
  return file;
}

/** Only JetStream's own answer gives this error, so it shows that the client got in. */
async function enter(sdk, options) {
  const client = await sdk.connect(options);
  const error = await client.unsubscribe('a').catch((thrown) => thrown);
  await client.close();
  if (!/No host has set up this bus/.test(error.message)) throw error;
}

function jwt(issuer, subject, nats) {
  const claims = {
    jti: 'a',
    iat: 1,
    iss: issuer.getPublicKey(),
    sub: subject.getPublicKey(),
    nats: { version: 2, ...nats },
  };
  const encode = (part) => Buffer.from(JSON.stringify(part)).toString('base64url');
  const signed = `${encode({ typ: 'JWT', alg: 'ed25519-nkey' })}.${encode(claims)}`;
  return `${signed}.${Buffer.from(issuer.sign(Buffer.from(signed))).toString('base64url')}`;
}

testSdks("a password or a token signs in, and a role's inbox and rights hold", async (sdk, t) => {
  const rights = '{ subscribe: ["_INBOX.u.>"], publish: ["$JS.API.>"] }';
  const url = await serverFor(
    t,
    `authorization { users: [{ user: u, password: "p@ss", permissions: ${rights} }] }`,
  );
  await enter(sdk, { url: `nats://u:p%40ss@${url}` });
  await enter(sdk, { url: `u:wrong@${url}`, user: 'u', password: 'p@ss' });
  await assert.rejects(enter(sdk, { url: `u:wrong@${url}` }), refused(/Check the credentials/));
  await assert.rejects(enter(sdk, { url: `u:p%40ss@${url}`, inboxPrefix: '_INBOX.x' }), {
    code: 'forbidden',
    message: /NATS_INBOX_PREFIX/,
  });
  const client = await sdk.connect({ url: `u:p%40ss@${url}` });
  t.after(() => client.close());
  await assert.rejects(client.post('Alice', 'x'), {
    code: 'forbidden',
    message: /publish to vm.inbox.Alice/,
  });
  await assert.rejects((await client.vm('Alice')).files.read('x'), { code: 'forbidden' });
  await enter(sdk, { url: await serverFor(t, 'authorization { token: t0ken }'), user: 't0ken' });
  await assert.rejects(enter(sdk, { url: 'http://x' }), { code: 'invalid_request' });
});

testSdks('an nkey and a credentials file sign in, as people save them', async (sdk, t) => {
  const [user, operator, system, account] = [
    nkeys.createUser(),
    nkeys.createOperator(),
    nkeys.createAccount(),
    nkeys.createAccount(),
  ];
  const url = await serverFor(t, `authorization { users: [{ nkey: ${user.getPublicKey()} }] }`);
  await enter(sdk, { url, nkeyFile: await fileWith(`\uFEFF${seedOf(user)}\r\n`) });
  await assert.rejects(
    enter(sdk, { url, nkeyFile: await fileWith(seedOf(nkeys.createUser())) }),
    refused(/Check the credentials/),
  );
  await assert.rejects(enter(sdk, { url, nkeyFile: seedOf(user) }), {
    code: 'invalid_request',
    message: /holds a file's content/,
  });
  await assert.rejects(enter(sdk, { url, credsFile: await fileWith('x') }), {
    code: 'invalid_request',
    message: /must name a .creds file/,
  });

  const unlimited = { subs: -1, data: -1, payload: -1 };
  const limits = { ...unlimited, conn: -1, disk_storage: -1, streams: -1, consumer: -1 };
  const accounts = [
    [system, {}],
    [account, { limits }],
  ].map(([key, more]) => `${key.getPublicKey()}: "${jwt(operator, key, { type: 'account', ...more })}"`);
  const trusting = `operator: "${jwt(operator, operator, { type: 'operator' })}", system_account: ${system.getPublicKey()}`;
  const operated = await serverFor(
    t,
    `${trusting}\nresolver: MEMORY\nresolver_preload { ${accounts.join('\n')} }`,
  );
  const blocks = {
    'NATS USER JWT': jwt(account, user, { type: 'user', ...unlimited }),
    'USER NKEY SEED': seedOf(user),
  };
  const text = Object.entries(blocks).map(
    ([name, value]) => `-----BEGIN ${name}-----\r\n${value}\r\n------END ${name}------`,
  );
  await enter(sdk, { url: operated, credsFile: await fileWith(text.join('\r\n\r\n')) });
});

testSdks('TLS checks both sides, and each refusal names its remedy', async (sdk, t) => {
  const pair = (name) => ({ certFile: path(`${name}/server.pem`), keyFile: path(`${name}/server.key`) });
  const tls = (name, more = '') =>
    `tls { cert_file: "${pair(name).certFile}", key_file: "${pair(name).keyFile}", timeout: 10, ${more} }`;
  const caFile = path('ours/ca.pem');
  const url = await serverFor(t, tls('ours', `ca_file: "${caFile}", verify: true`));
  await enter(sdk, { url, caFile, ...pair('ours') });
  await assert.rejects(enter(sdk, { url, caFile }), refused(/Set NATS_CERT and NATS_KEY/));
  await assert.rejects(enter(sdk, { url, ...pair('ours') }), refused(/Set NATS_CA/));
  await assert.rejects(enter(sdk, { url, ...pair('ours'), keyFile: pair('theirs').keyFile }), {
    code: 'invalid_request',
    message: /is not the key of/,
  });
  await assert.rejects(
    enter(sdk, { url: await serverFor(t, tls('theirs')), caFile: path('theirs/ca.pem') }),
    refused(/Use a name in NATS_URL/),
  );
  await assert.rejects(enter(sdk, { url: `tls://${await serverFor(t, '')}` }), refused(/Turn TLS on/));
});

testSdks('the roles of deploy/nats may do their work, and no more', async (sdk, t) => {
  await cp(join(DEPLOYED, 'roles.conf'), path('ours/roles.conf'));
  const url = await serverFor(t, `include "../${basename(folder)}/ours/roles.conf"`);
  const as = async (user) => ({
    user,
    password: /NATS_PASSWORD=(.*)/.exec(await readFile(path(`ours/${user}.env`), 'utf8'))[1],
  });
  const admin = await Bus.connect({ url, name: 'test', credentials: await as('admin') });
  await ensureStreams(admin).finally(() => admin.close());
  const [operator, auditor, publisher] = await Promise.all(
    ['operator', 'auditor', 'publisher-alice'].map(async (user) => sdk.connect({ url, ...(await as(user)) })),
  );
  t.after(() => Promise.all([operator, auditor, publisher].map((client) => client.close())));
  assert.deepEqual([await operator.list(), await all(auditor.events({ last: 5 }))], [[], []]);
  await (await auditor.subscribe('audit', () => undefined)).close();
  assert.equal(await publisher.post('alice', 'x'.repeat(1_100_000), { id: 'large' }), 'large');
  await assert.rejects(publisher.post('bob', 'x'), { code: 'forbidden' });
  await assert.rejects(auditor.delete('alice'), { code: 'forbidden' });
});
