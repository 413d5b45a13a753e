import assert from 'node:assert/strict';
import { X509Certificate } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { Authority } from '#dist/hosts/worker/secrets/authority.js';
import { SecretSources } from '#dist/hosts/worker/secrets/sources.js';
import { folderFor } from '../../../support/folders.js';

async function fetchWith(t, fields, value = 'sk-value') {
  const folder = await folderFor(t);
  await writeFile(join(folder, 'value'), value);
  await writeFile(join(folder, 'list'), `key: { file: value, templates: '*', ${fields} }`);
  const sources = await SecretSources.open(join(folder, 'list'), { mustExist: true });
  return sources.fetch('key', { vm: 'alice', template: 'bot' });
}

test('a secret is bound to port 443 and to Authorization, unless its entry says otherwise', async (t) => {
  const { binding } = await fetchWith(t, 'hosts: [API.example.com., "b.example.com:8443"]');
  assert.equal(binding.header, 'authorization');
  assert.deepEqual(binding.hosts, [
    { host: 'api.example.com', port: 443 },
    { host: 'b.example.com', port: 8443 },
  ]);
});

test('an entry that would give the guest the value by mistake, or could not work, is refused', async (t) => {
  const cases = [
    ['header: x-api-key', /need "hosts"/],
    ['hosts: ', /is empty/],
    ['hosts: []', /at least one host/],
    ['hosts: "https://a.com"', /only the host name/],
    ['hosts: a.com, header: Host', /cannot carry a secret/],
    ['hosts: a.com, header: "Authorization: Bearer"', /only the name of a header/],
    ['hosts: a.com, scheme: Bot, username: a', /not both/],
    ['hosts: a.com, ca: value', /"ca" is not a file of PEM certificates/],
  ];
  for (const [fields, message] of cases) await assert.rejects(fetchWith(t, fields), { message });
  await assert.rejects(fetchWith(t, 'hosts: a.com', 'sk-one\nsk-two'), ({ message }) => {
    return /only one line/.test(message) && !message.includes('sk-');
  });
});

test('hosts that race agree on one authority, whose key is neither on the bus nor readable in the store', async () => {
  const files = new Map();
  let record;
  const put = (value, revision) =>
    revision === (record?.revision ?? 0) ? (record = { value, revision: revision + 1 }).revision : undefined;
  const bus = { authority: { get: () => record, put } };
  const store = {
    get: (key) => files.get(key),
    put: (key, data) => files.set(key, data),
    delete: (key) => files.delete(key),
  };
  const hosts = [new Authority(bus, store), new Authority(bus, store)];
  const [first, second] = await Promise.all(hosts.map((host) => host.certificate()));
  assert.deepEqual([second, files.size], [first, 1]);
  const { cert } = await hosts[1].issue(['a.com']);
  assert.ok(new X509Certificate(cert).verify(new X509Certificate(first).publicKey));
  assert.doesNotMatch(JSON.stringify(record) + [...files.values()].join(), /BEGIN PRIVATE KEY/);

  files.clear();
  assert.notEqual(await new Authority(bus, store).certificate(), first, 'a lost key is replaced');
});
