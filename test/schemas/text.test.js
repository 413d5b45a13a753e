// Every file that a user writes is read as UTF-8, and in no other way.
import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { nkeys } from '@nats-io/transport-node';
import { SecretSources } from '#dist/hosts/worker/secrets/sources.js';
import { readKeys } from '#dist/hosts/snapshots/stores/keys.js';
import { accessOptions } from '#dist/src/bus/connection/credentials.js';
import { readTemplateFile } from '#dist/src/client/templates/template-files.js';
import { readConfig } from '#dist/src/gateway/config.js';
import { folderFor } from '../support/folders.js';

async function beside(file, text) {
  await writeFile(`${file}.yaml`, text);
  return `${file}.yaml`;
}
async function secretIn(list) {
  const sources = await SecretSources.open(list, { mustExist: true });
  return (await sources.fetch('key', { vm: 'alice', template: 'bot' })).value;
}
const hook = (secret) => `webhooks:\n  a: { provider: github, secret: ${secret}, routes: [{ vm: a }] }\n`;
const seed = Buffer.from(nkeys.createUser().getSeed()).toString();

for (const [kind, text, read] of [
  ['a template file', 'name: bot\nsetup: |\n  echo café\n  echo two\n', readTemplateFile],
  ["the gateway's file", `# café\n${hook('{ env: S }')}`, (file) => readConfig(file, { S: 'hunter2' })],
  [
    "a secret's file for the gateway",
    'café\n',
    async (file) => readConfig(await beside(file, hook(`{ file: ${file} }`)), {}),
  ],
  ['a list of secrets', 'key:\n  command: [echo, café]\n  templates: [bot]\n', secretIn],
  [
    "a secret's file for a host",
    'café\n',
    async (file) => secretIn(await beside(file, `key: { file: ${file}, templates: [bot] }`)),
  ],
  ["a store's keys", `# café\n${'ab'.repeat(32)}\n`, readKeys],
  [
    'an nkey',
    `${seed}\n# café\n`,
    (nkeyFile) => accessOptions({ servers: [] }, { nkeyFile }, {}).authenticator('nonce').nkey,
  ],
]) {
  test(`${kind} may have a BOM and CRLF, and is refused if it is not UTF-8`, async (t) => {
    const file = join(await folderFor(t), 'file');
    const readAs = (bytes) => writeFile(file, bytes).then(() => read(file));
    const clean = await readAs(text);
    assert.deepEqual(await readAs(`\ufeff${text.replaceAll('\n', '\r\n')}`), clean);
    const utf16 = () => Buffer.from(`\ufeff${text}`, 'utf16le');
    for (const bytes of [utf16(), utf16().swap16(), Buffer.from(text, 'latin1')])
      await assert.rejects(readAs(bytes), { message: /is not UTF-8\. Save it as UTF-8\./ });
  });
}
