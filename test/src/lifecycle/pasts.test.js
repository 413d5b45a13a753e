import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DEFAULT_OPTIONS } from '#dist/schemas/values/options.js';
import { START } from '#dist/schemas/records/position.js';
import { VmRecord } from '#dist/schemas/records/vm.js';
import { applyChange, claim } from '#dist/src/lifecycle/transitions/change.js';
import { earlierAfter } from '#dist/src/lifecycle/history/kept-snapshots.js';
import { created } from '#dist/src/lifecycle/transitions/options.js';
import { ownOrigin } from '#dist/src/lifecycle/history/pasts.js';
import { replacedBy } from '#dist/src/lifecycle/transitions/replacement.js';

const createdAt = new Date(0).toISOString();
const digestOf = (number) => String(number).padStart(2, '0').repeat(32);

function version(number, options) {
  const digest = digestOf(number);
  const template = { name: 'bot', version: number, digest };
  return {
    digest,
    template,
    options: { ...DEFAULT_OPTIONS, ...options },
    agent: `agent-${number}`,
    parent: null,
  };
}

function recordOn(origin) {
  const facts = {
    uid: 'u',
    createdAt,
    requestDigest: digestOf(0),
    inbox: START,
    cause: { id: 'c', position: START },
  };
  return applyChange(claim(undefined, 'a', 'h'), created(origin, {}, facts), new Date(0));
}

/** Through JSON, as the bus keeps it. */
function replace(record, origin, reason) {
  const { stored, template } = record.vm;
  const kept = {
    name: `was-${template.version}`,
    digest: stored.digest,
    replacedAt: createdAt,
    reason,
    template,
  };
  const vm = replacedBy(record.vm, origin, { inbox: START, kept, isRecovery: false });
  return VmRecord.parse(JSON.parse(JSON.stringify({ ...record, vm })));
}

const upgrade = (record, origin) => replace(record, { ...origin, isUpgrade: true }, 'upgrade');
const goBack = (record, name) => replace(record, ownOrigin(record.vm, name), 'rollback');

test('going back across two upgrades undoes what they changed, but no update that came between', () => {
  const first = version(1, {
    command: ['one'],
    env: { OLD: '1', BOTH: '1' },
    secrets: ['old'],
    network: 'public',
  });
  let record = upgrade(
    recordOn(first),
    version(2, { command: ['two'], env: { BOTH: '2' }, network: ['dns'] }),
  );
  record.vm.options.network = 'none';
  record = upgrade(record, version(3, { env: { NEW: '3' }, network: 'none', memoryMib: 512 }));
  const { template, agent, options } = goBack(record, 'was-1').vm;
  assert.deepEqual(
    [template, agent, options],
    [first.template, first.agent, { ...first.options, network: 'none' }],
  );
});

test('large options push out the oldest kept snapshots, so the record stays well within a message', () => {
  const large = (number) => version(number, { command: [String(number).repeat(120_000)] });
  const record = [2, 3, 4, 5, 6].map(large).reduce(upgrade, recordOn(large(1)));
  assert.deepEqual(
    record.vm.kept.map(({ name }) => name),
    ['was-5', 'was-4'],
  );
  assert.ok(JSON.stringify(record).length < 400_000);
});

test('in a run of quiet checkpoints, one in each interval of "checkpoint" becomes an earlier snapshot', () => {
  const quiet = { digest: digestOf(7), inbox: START, foreign: false, isQuiet: true };
  const vm = { ...recordOn(version(1)).vm, stored: quiet };
  const countAt = (minutes, next) => earlierAfter(vm, next, new Date(minutes * 60_000)).length;
  assert.deepEqual(
    [countAt(4, quiet), countAt(5, quiet), countAt(5, { ...quiet, isQuiet: undefined })],
    [0, 1, 0],
  );
  assert.equal(countAt(0, { digest: digestOf(8), isToBeReplaced: true }), 1, 'a rollback may be to it');
});
