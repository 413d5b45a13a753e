import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { STEPS } from '#dist/hosts/worker/steps.js';

const CRASH_TESTS = [
  'hosts/worker/crashes.long.js',
  'hosts/worker/vm/agent-calls/crashes.long.js',
  'hosts/worker/vm/agent-calls/asides.long.js',
  'hosts/worker/vm/agent-calls/other-agents.long.js',
  'hosts/worker/vm/machine/crashed-disk.long.js',
  'hosts/worker/vm/commands/fork-command.long.js',
  'src/client/branching/promote.long.js',
  'src/client/branching/leftovers.long.js',
  'hosts/worker/templates/build.long.js',
  'hosts/worker/templates/bases.long.js',
];

test('every labelled step has a crash test', () => {
  const text = CRASH_TESTS.map((file) =>
    readFileSync(new URL(`../../${file}`, import.meta.url), 'utf8'),
  ).join();
  assert.deepEqual(
    STEPS.filter((label) => !text.includes(`'${label}'`)),
    [],
  );
});
