import assert from 'node:assert/strict';
import { readdir, readFile } from 'node:fs/promises';
import { test } from 'node:test';
import { CreateVm, ExecVm } from '#dist/schemas/commands.js';
import { jsonSchemas } from '#dist/schemas/documents.js';
import { after, Duration, durationMs, PositiveDuration } from '#dist/schemas/duration.js';
import { TorporError, toTorporError } from '#dist/schemas/errors.js';
import { isName } from '#dist/schemas/names.js';
import { parse, parseJson, parseStored } from '#dist/schemas/parse.js';
import { VmRecord } from '#dist/schemas/records.js';

test('schemas/json is what the contract generates (if not, run "npm run schemas")', async () => {
  const folder = new URL('../../schemas/json/', import.meta.url);
  const generated = jsonSchemas();
  assert.deepEqual((await readdir(folder)).sort(), ['asyncapi.json', ...generated.keys()].sort());
  for (const [name, schema] of generated)
    assert.deepEqual(JSON.parse(await readFile(new URL(name, folder), 'utf8')), schema);
});

test('a name is safe as a token of a subject', () => {
  for (const name of ['a', 'A-b_9', '0', 'x'.repeat(63)]) assert.equal(isName(name), true, name);
  for (const name of ['', '*', '>', 'a.b', 'a b', 'a\n', '_a', '-a', 'é', '$a', 'x'.repeat(64), 7])
    assert.equal(isName(name), false, String(name));
});

test('durations have a unit', () => {
  const expected = {
    '500ms': 500,
    '30s': 30_000,
    '1.5m': 90_000,
    '2h': 7_200_000,
    '7d': 604_800_000,
    '0s': 0,
    never: Infinity,
  };
  for (const [text, ms] of Object.entries(expected)) assert.equal(durationMs(Duration.parse(text)), ms);
  for (const text of ['30', '-1s', '1w', '1 s', 's', ''])
    assert.equal(Duration.safeParse(text).success, false, text);
  assert.equal(PositiveDuration.safeParse('0.0s').success, false);
});

test('a timer beyond 24 days fires when it is due, not at once', (t) => {
  t.mock.timers.enable({ apis: ['setTimeout'] });
  const fired = t.mock.fn();
  after(durationMs('30d'), fired);
  t.mock.timers.tick(2 ** 31 - 1);
  assert.equal(fired.mock.callCount(), 0);
  t.mock.timers.tick(durationMs('30d') - 2 ** 31 + 1);
  assert.equal(fired.mock.callCount(), 1);
});

test('an error names the field and the remedy, and never the value', () => {
  const cases = [
    [CreateVm, {}, '"vm": expected string, but it is missing'],
    [CreateVm, { vm: 'a', keepAlive: 1 }, 'unknown field "keepAlive" (remove it or check its spelling)'],
    [
      CreateVm,
      { vm: 'a', command: 'node a.js' },
      '"command": expected an array of arguments, such as ["sh", "-c", "echo hi"]',
    ],
    [
      CreateVm,
      { vm: 'a', env: { 'A=B': 'secret' } },
      '"env.A=B": use letters, digits and "_", with no digit first',
    ],
    [CreateVm, { vm: 'a', env: { A: 'sec\0ret' } }, '"env.A": must not hold a NUL character'],
    [CreateVm, { vm: 'a', template: 't', snapshot: 's' }, 'give "template" or "snapshot", not both'],
    [ExecVm, { vm: 'a', command: ['cat'], stdin: '!', encoding: 'base64' }, '"stdin": is not base64'],
  ];
  for (const [schema, body, reason] of cases) {
    assert.throws(() => parse(schema, body, 'command'), {
      code: 'invalid_request',
      message: `Invalid command: ${reason}.`,
    });
  }
  assert.throws(() => parseJson(CreateVm, Buffer.from('\ufeff{}', 'utf16le'), 'command'), {
    message: /not UTF-8/,
  });
});

test('a record from a later release is refused by its format', () => {
  assert.throws(() => parseStored(VmRecord, Buffer.from('{"format":2}'), 'record'), {
    code: 'incompatible',
    message: /format 2.*Upgrade/,
  });
});

test('a full disk is recognised, and an error of a later host keeps its code', () => {
  for (const code of ['ENOSPC', 'EDQUOT', 'SQLITE_FULL']) {
    assert.equal(toTorporError(Object.assign(new Error('x'), { code })).code, 'disk_full');
  }
  const body = { code: 'from_the_future', message: 'x', retryable: true };
  assert.deepEqual(new TorporError(body).toJSON(), body);
});
