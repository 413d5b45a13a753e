import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import { nkeys } from '@nats-io/transport-node';
import { execa } from 'execa';
import { connect } from 'torpor';
import { Bus } from '#dist/src/bus/bus.js';
import { accessOptions } from '#dist/src/bus/connection/credentials.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
import { DEPLOYED } from '../../system/deploy/bus.js';
import { torporIn } from '../../support/cli.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { serverFor } from './secured.js';

let folder;
const path = (name) => join(folder, name);
before(async () => {
  folder = await makeFolder();
  // The servers' certificate also serves as a client's.
  for (const [name, host] of [
    ['ours', '127.0.0.1'],
    ['theirs', 'localhost'],
  ])
    await execa(join(DEPLOYED, 'make-secrets.sh'), [path(name), host]);
});
after(() => removeFolder(folder));

async function fileWith(text) {
  const file = path(randomUUID());
  await writeFile(file, text);
  return file;
}

/** As a host, which would otherwise wait for the bus for ever. */
async function enter(url, environment, credentials = {}) {
  const signal = AbortSignal.timeout(10_000);
  const bus = await Bus.connect({ url, name: 'test', environment, credentials, onTrouble() {}, signal });
  await ensureStreams(bus).finally(() => bus.close());
}

const refused = (message) => ({ code: 'bus_unavailable', message });
const tlsOf = (name, more = '') =>
  `tls { cert_file: "${path(name)}/server.pem", key_file: "${path(name)}/server.key", timeout: 10, ${more} }`;
const certificateOf = (name) => ({
  NATS_CERT: path(`${name}/server.pem`),
  NATS_KEY: path(`${name}/server.key`),
});
const seedOf = (pair) => Buffer.from(pair.getSeed()).toString();

function jwt(issuer, subject, nats) {
  const claims = { jti: randomUUID(), iat: 1, iss: issuer.getPublicKey(), sub: subject.getPublicKey() };
  const signed = [
    { typ: 'JWT', alg: 'ed25519-nkey' },
    { ...claims, nats: { version: 2, ...nats } },
  ]
    .map((part) => Buffer.from(JSON.stringify(part)).toString('base64url'))
    .join('.');
  return `${signed}.${Buffer.from(issuer.sign(Buffer.from(signed))).toString('base64url')}`;
}

test('an identity comes from the options, else the address, else the environment', async (t) => {
  const url = await serverFor(t, 'authorization { user: u, password: right }');
  const [right, wrong] = ['right', 'wrong'].map((NATS_PASSWORD) => ({ NATS_USER: 'u', NATS_PASSWORD }));
  await enter(url, right);
  await enter(`u:right@${url}`, { ...wrong, NATS_CREDS: path('absent') });
  await enter(`u:wrong@${url}`, wrong, { user: 'u', password: 'right' });
  await assert.rejects(enter(url, wrong), refused(/Check the credentials/));
  await enter(await serverFor(t, 'authorization { token: t0ken }'), { NATS_USER: 't0ken' });
});

test('an nkey signs in, with the inbox that it is granted', async (t) => {
  const pair = nkeys.createUser();
  const user = `{ nkey: ${pair.getPublicKey()}, permissions: { subscribe: "_INBOX.mine.>" } }`;
  const url = await serverFor(t, `authorization { users: [${user}] }`);
  const NATS_NKEY = await fileWith(`${seedOf(pair)}\n`);
  await enter(url, { NATS_NKEY, NATS_INBOX_PREFIX: '_INBOX.mine' });
  await assert.rejects(enter(url, { NATS_NKEY }), { code: 'forbidden', message: /NATS_INBOX_PREFIX/ });
  const stranger = await fileWith(seedOf(nkeys.createUser()));
  await assert.rejects(enter(url, { NATS_NKEY: stranger }), refused(/Check the credentials/));
});

test('a renewed file is used at the next connection, and a half-written one is not', async () => {
  const [first, second] = [nkeys.createUser(), nkeys.createUser()];
  const nkeyFile = await fileWith(seedOf(first));
  const { authenticator } = accessOptions({ servers: [] }, { nkeyFile }, {});
  await writeFile(nkeyFile, '');
  assert.equal(authenticator('nonce').nkey, first.getPublicKey());
  await writeFile(nkeyFile, seedOf(second));
  assert.equal(authenticator('nonce').nkey, second.getPublicKey());
});

test('a credentials file signs in, also without its last newline', async (t) => {
  const [operator, system, account] = [nkeys.createOperator(), nkeys.createAccount(), nkeys.createAccount()];
  const unlimited = { subs: -1, data: -1, payload: -1 };
  const limits = { ...unlimited, conn: -1, disk_storage: -1, streams: -1, consumer: -1 };
  const url = await serverFor(
    t,
    `operator: "${jwt(operator, operator, { type: 'operator' })}"
    system_account: ${system.getPublicKey()}
    resolver: MEMORY
    resolver_preload {
      ${system.getPublicKey()}: "${jwt(operator, system, { type: 'account' })}"
      ${account.getPublicKey()}: "${jwt(operator, account, { type: 'account', limits })}"
    }`,
  );
  const block = (name, text) => `-----BEGIN ${name}-----\n${text}\n------END ${name}------`;
  const credsFrom = (issuer, user = nkeys.createUser()) =>
    fileWith(
      `${block('NATS USER JWT', jwt(issuer, user, { type: 'user', ...unlimited }))}\n\n${block('USER NKEY SEED', seedOf(user))}`,
    );
  await enter(url, { NATS_CREDS: await credsFrom(account) });
  const client = await connect({ url, credsFile: await credsFrom(account) });
  assert.deepEqual(await client.list().finally(() => client.close()), []);
  const NATS_CREDS = await credsFrom(nkeys.createAccount());
  await assert.rejects(enter(url, { NATS_CREDS }), refused(/Check the credentials/));
});

test('TLS with a private authority and a client certificate serves hosts and the command line', async (t) => {
  const NATS_CA = path('ours/ca.pem');
  const url = await serverFor(t, tlsOf('ours', `ca_file: "${NATS_CA}", verify: true`));
  const ours = certificateOf('ours');
  await enter(url, { NATS_CA, ...ours });
  const listed = await torporIn(folder, ['vm', 'ls'], { env: { NATS_URL: url, NATS_CA, ...ours } });
  assert.equal(listed.exitCode, 0, listed.stderr);

  await assert.rejects(enter(url, {}), refused(/Set NATS_CA/));
  await assert.rejects(enter(url, { NATS_CA: path('theirs/ca.pem'), ...ours }), refused(/Set NATS_CA/));
  await assert.rejects(enter(url, { NATS_CA }), refused(/Set NATS_CERT and NATS_KEY/));
  await assert.rejects(enter(url, { NATS_CA, ...certificateOf('theirs') }), refused(/Set NATS_CERT/));
});

test('a certificate for another name, and a bus without TLS, are refused', async (t) => {
  const environment = { NATS_CA: path('theirs/ca.pem') };
  const url = await serverFor(t, tlsOf('theirs'));
  await assert.rejects(enter(url, environment), refused(/Use a name in NATS_URL/));
  await enter(url.replace('127.0.0.1', 'localhost'), environment);
  await assert.rejects(enter(await serverFor(t, ''), environment), refused(/Turn TLS on/));
});

test('a wrong setting is named, and no secret is shown', async (t) => {
  const url = await serverFor(t, '');
  const [junk, seed] = [await fileWith('s3cret'), seedOf(nkeys.createUser())];
  const ours = certificateOf('ours');
  for (const [environment, message] of [
    [{ NATS_CREDS: path('absent') }, /Cannot read .*absent \(ENOENT.*Correct NATS_CREDS/],
    [{ NATS_CA: folder }, /Cannot read .*EISDIR.*NATS_CA/],
    [{ NATS_CREDS: junk }, /NATS_CREDS .*must name a \.creds file/],
    [{ NATS_NKEY: junk }, /NATS_NKEY .*must name a file with a user's seed/],
    [{ NATS_NKEY: seed }, /NATS_NKEY .*Give it the file's path/],
    [{ NATS_CA: junk }, /NATS_CA .*must name a certificate/],
    [{ ...ours, NATS_KEY: junk }, /NATS_KEY .*must name a private key/],
    [{ ...ours, NATS_KEY: path('theirs/server.key') }, /is not the key of/],
    [{ NATS_CERT: ours.NATS_CERT }, /Set both/],
    [{ NATS_PASSWORD: 's3cret' }, /Set NATS_USER/],
    [{ NATS_USER: 's3cret', NATS_NKEY: junk }, /only one of/],
    [{ NATS_INBOX_PREFIX: 'a.>' }, /NATS_INBOX_PREFIX.*without wildcards/],
  ]) {
    await assert.rejects(enter(url, environment), (error) => {
      assert.equal(error.code, 'invalid_request');
      assert.match(error.message, message);
      return !error.message.includes('s3cret') && !error.message.includes(seed);
    });
  }
  await assert.rejects(connect({ url, creds: junk }), { message: /unknown field "creds"/ });
});
