import assert from 'node:assert/strict';
import { test } from 'node:test';
import { GuestSecrets } from '#dist/hosts/worker/secrets/guest-secrets.js';
import { TorporError } from '#dist/schemas/errors.js';
import { until } from '../../../support/until.js';

test('a secret is renewed, outlasts a failure of its source, and is taken away once forbidden', async () => {
  const answers = ['first', 'second', new TorporError('secret_unavailable', 'It is down.')];
  const fetch = () => {
    const answer = answers.shift() ?? new TorporError('forbidden', 'It is revoked.');
    if (answer instanceof Error) return Promise.reject(answer);
    return Promise.resolve({ value: answer, renewAtMs: Date.now(), expiresAtMs: Infinity });
  };
  const sent = [];
  const warnings = [];
  let end;
  const guest = {
    ended: new Promise((resolve) => (end = resolve)),
    giveUpIfHung: (answer) => answer,
    runInternalProgram: () => Promise.resolve({ exitCode: 0, stdout: '' }),
    link: { request: (_method, { secrets }) => Promise.resolve(sent.push(secrets)) },
  };
  const machines = { redactionKey: Buffer.alloc(32) };
  const log = { warn: (_fields, text) => warnings.push(text) };
  const secrets = new GuestSecrets({ machines, log, secrets: { fetch } }, { vm: 'alice', template: 'bot' }, [
    'key',
  ]);

  await secrets.fetch();
  assert.deepEqual(secrets.values, { key: 'first' });
  secrets.keepFresh(guest);
  await until('the secret is taken away', () => sent.length >= 3);
  end();
  assert.deepEqual(sent.slice(0, 3), [{ key: 'second' }, { key: 'second' }, {}]);
  assert.deepEqual(warnings, ['A secret could not be renewed, and will be tried again.']);
});
