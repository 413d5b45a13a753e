import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { Redactor } from '#dist/src/supervisor/redactor.js';
import { SecretSources } from '#dist/hosts/worker/secrets/sources.js';
import { folderFor } from '../../../support/folders.js';

async function fetchFrom(t, source) {
  const file = join(await folderFor(t), 'secrets.yaml');
  await writeFile(file, JSON.stringify({ key: { ...source, templates: ['bot'] } }));
  return (await SecretSources.open(file, { mustExist: true })).fetch('key', { vm: 'alice', template: 'bot' });
}

test('a command is told who asks, and its JSON says when the secret expires', async (t) => {
  const script = `echo '{"value":"'$TORPOR_VM-$TORPOR_TEMPLATE-$TORPOR_SECRET'","expiresAt":"2999-01-01T00:00:00Z"}'`;
  const { value, expiresAtMs, renewAtMs } = await fetchFrom(t, {
    command: ['sh', '-c', script],
    format: 'json',
  });
  assert.deepEqual([value, expiresAtMs], ['alice-bot-key', Date.UTC(2999, 0)]);
  assert.ok(renewAtMs < expiresAtMs);
});

for (const [fault, source, message] of [
  ['fails', { command: ['sh', '-c', 'echo hunter2; echo hunter2 >&2; exit 3'] }, /exit code 3/],
  ['gives no JSON', { command: ['echo', 'hunter2'], format: 'json' }, /malformed JSON/],
  [
    'has expired',
    { command: ['echo', '{"value":"hunter2","expiresAt":"2001-01-01T00:00:00Z"}'], format: 'json' },
    /expired already/,
  ],
  ['never ends', { command: ['yes', 'hunter2'] }, /over the limit/],
  ['is not there', { file: 'absent' }, /ENOENT/],
]) {
  test(`a source that ${fault} gives an error without its output`, async (t) => {
    const error = await fetchFrom(t, source).catch((thrown) => thrown);
    assert.equal(error.code, 'secret_unavailable');
    assert.match(error.message, message);
    assert.doesNotMatch(error.stack, /hunter2/);
  });
}

test('a secret is kept out of output, wherever that is cut', () => {
  const redactor = new Redactor();
  redactor.learn(['hunter2']);
  const text = 'a hunt, hunter2 and hhunter2.';
  for (let cut = 0; cut <= text.length; cut++) {
    const [first, rest] = redactor.split(text.slice(0, cut));
    assert.equal(first + redactor.split(rest + text.slice(cut)).join(''), 'a hunt, [secret] and h[secret].');
  }
});

test('a secret of several lines is kept out of output that escapes it', () => {
  const redactor = new Redactor();
  const value = 'the-first-long-line\r\nthe-second-long-line';
  redactor.learn([value]);
  assert.equal(
    redactor.redact(`${JSON.stringify(value)} ${value.replace('\r\n', '%0D%0A')}`),
    '"[secret]" [secret]%0D%0A[secret]',
  );
});
