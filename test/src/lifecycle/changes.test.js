import assert from 'node:assert/strict';
import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { parseStored } from '#dist/schemas/parsing/parse.js';
import { VmRecord } from '#dist/schemas/records/vm.js';

const ROOT = join(import.meta.dirname, '../../..');

test('only the named transitions can make a change of a record', async () => {
  const makers = [];
  for (const folder of ['src', 'hosts']) {
    for (const file of await readdir(join(ROOT, folder), { recursive: true })) {
      const path = join(folder, file);
      if (!path.endsWith('.ts') || path.startsWith('src/lifecycle/transitions/')) continue;
      if (/make-change\.js|\bas Change\b/.test(await readFile(join(ROOT, path), 'utf8'))) makers.push(path);
    }
  }
  assert.deepEqual(makers, []);
});

const stored = JSON.parse(await readFile(join(ROOT, 'test/fixtures/format-1/parked-vm.json'), 'utf8'));
const read = (record) => parseStored(VmRecord, Buffer.from(JSON.stringify(record)), 'record');

test('a record opens in every state, and keeps fields that the state or this release does not have', () => {
  const results = [{ cause: { id: 'c', position: stored.control }, fieldOfLaterCommand: 1 }];
  for (const state of ['starting', 'running', 'hibernating', 'hibernated', 'failed', 'deleted']) {
    const vm = { ...stored.vm, state, laterField: true };
    const record = { ...stored, vm, outbox: { events: [], results } };
    assert.deepEqual(read(record), record);
  }
});

test('only a VM that may never have run can lack a generation', () => {
  const without = (state) => () => read({ ...stored, vm: { ...stored.vm, state, generation: null } });
  for (const state of ['starting', 'failed', 'deleted']) assert.doesNotThrow(without(state));
  for (const state of ['running', 'hibernating', 'hibernated']) assert.throws(without(state), /generation/);
});
