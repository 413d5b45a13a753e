import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DEFAULT_OPTIONS } from '#dist/schemas/values/options.js';
import { isAfter, START } from '#dist/schemas/records/position.js';
import { VmRecord } from '#dist/schemas/records/vm.js';
import { afterLook, mayHaveOwnFiles, NOTHING_SEEN } from '#dist/src/lifecycle/after-crash.js';
import { Backoff } from '#dist/src/lifecycle/backoff.js';
import { applyChange, claim } from '#dist/src/lifecycle/transitions/change.js';
import { idleSinceMs, nextStep } from '#dist/src/lifecycle/next-step.js';
import { evictQueued, execStarted, judged } from '#dist/src/lifecycle/transitions/commands.js';
import { attemptFailed, failedAttempts, messageDone } from '#dist/src/lifecycle/transitions/messages.js';
import { created } from '#dist/src/lifecycle/transitions/options.js';
import { agentRestarted } from '#dist/src/lifecycle/transitions/restarts.js';
import { captured, stored } from '#dist/src/lifecycle/transitions/snapshots.js';
import { lost, restored } from '#dist/src/lifecycle/transitions/vm.js';

const at = (seq) => ({ seq, timeUs: seq * 1000 });
const cause = (seq) => ({ id: `c${seq}`, position: at(seq) });
const error = { code: 'machine_failed', message: 'gone', retryable: true };
const exec = (seq) => ({
  kind: 'exec',
  cause: cause(seq),
  encoding: 'utf8',
  live: false,
  timeoutMs: null,
  finished: false,
});

/** Applies each change to the record that the one before gave. */
const evolve = (record, ...changes) =>
  changes.reduce((now, change) => VmRecord.parse(applyChange(now, change(now), new Date(0))), record);

const restore =
  (reason) =>
  ({ vm }) =>
    restored(vm, {
      host: 'h',
      generation: { token: 'a'.repeat(32), counter: 1 },
      reason,
      timings: {},
      cause: undefined,
    });

const digest = 'd'.repeat(64);
const origin = {
  name: 'default',
  digest,
  template: { name: 'default', version: 1, digest },
  options: DEFAULT_OPTIONS,
  agent: null,
  parent: null,
};
const facts = {
  uid: 'u',
  createdAt: new Date(0).toISOString(),
  requestDigest: digest,
  inbox: START,
  cause: cause(1),
};
const running = evolve(
  claim(undefined, 'a', 'h'),
  () => created(origin, { keepalive: '10s' }, facts),
  restore('create'),
);
const hibernated = evolve(running, () => ({ vm: { state: 'hibernated' } }));

const QUIET = {
  nowMs: 1000,
  activeAtMs: 0,
  restoreAtMs: 0,
  captureAtMs: 0,
  quietCheckpointAtMs: 0,
  drainByMs: undefined,
  command: undefined,
  replaying: false,
  messageSeq: undefined,
  turn: 'none',
  held: false,
  sleepAsked: false,
  unsaved: undefined,
  machine: 'up',
  upload: 'done',
  isExiting: true,
  mustEvict: false,
  expired: false,
};
const withExec = evolve(running, ({ vm }) => execStarted(vm, exec(2)));
const withEvict = evolve(running, ({ vm }) => evictQueued(vm, cause(5)));
const wait = (untilMs) => ({ do: 'wait', untilMs });

const computing = (foundAtMs, watchedUntilMs = 0) => ({ computing: { foundAtMs, watchedUntilMs } });

const STEPS = [
  ['an idle VM waits for its keepalive', running, {}, wait(10_000)],
  ['and is then evicted', running, { nowMs: 10_000 }, { do: 'evict', reason: 'idle' }],
  [
    'once it has been watched for computing',
    running,
    { nowMs: 10_000, ...computing(-Infinity, 11_000) },
    wait(11_000),
  ],
  ['which counts as work', running, { nowMs: 13_000, ...computing(13_000) }, wait(23_000)],
  ['for at most its timeout', running, { nowMs: 3_599_000, ...computing(3_599_000) }, wait(3_600_000)],
  [
    'and not against its own wish',
    running,
    { sleepAsked: true, ...computing(900) },
    { do: 'evict', reason: 'agent' },
  ],
  ['nor against an evict', withEvict, computing(900), { do: 'evict', reason: 'command' }],
  [
    'nor against a drain',
    running,
    { drainByMs: 9000, ...computing(900) },
    { do: 'evict', reason: 'shutdown' },
  ],
  [
    'nor against a VM that needs its memory',
    running,
    { mustEvict: true, ...computing(900) },
    { do: 'evict', reason: 'pressure' },
  ],
  [
    'no VM is evicted in mid-turn',
    running,
    { nowMs: 99_000, turn: 'working', messageSeq: 1 },
    wait(Infinity),
  ],
  ['nor under a hold', running, { nowMs: 99_000, held: true, sleepAsked: true }, wait(Infinity)],
  [
    'though during a wait',
    running,
    { nowMs: 99_000, turn: 'parked', messageSeq: 1 },
    { do: 'evict', reason: 'idle' },
  ],
  ['and at once if it asks', running, { sleepAsked: true }, { do: 'evict', reason: 'agent' }],
  [
    'a tunnel wakes a VM even after a failed restore',
    hibernated,
    { machine: 'none', isTunnelWaiting: true, restoreAtMs: 9000 },
    { do: 'wakeForTunnel' },
  ],
  ['nor during an exec', withExec, { nowMs: 99_000 }, wait(Infinity)],
  ['nor with a message waiting', running, { nowMs: 99_000, messageSeq: 1 }, { do: 'message' }],
  ['nor right after a failed capture', running, { nowMs: 10_000, captureAtMs: 12_000 }, wait(12_000)],
  ['a command goes before a message', running, { command: 'vm.exec', messageSeq: 1 }, { do: 'command' }],
  [
    'but an exec waits for a replay',
    running,
    { command: 'vm.exec', replaying: true, messageSeq: 1 },
    { do: 'message' },
  ],
  [
    'for a limited time',
    running,
    { command: 'vm.exec', replaying: true, messageSeq: 1, turn: 'working' },
    wait(30_000),
  ],
  [
    'which a delete does not',
    running,
    { command: 'vm.delete', replaying: true, messageSeq: 1 },
    { do: 'command' },
  ],
  ['a change is saved once the VM is quiet', running, { changedAtMs: 500 }, wait(1500)],
  ['also with a terminal open', withExec, { changedAtMs: 0, nowMs: 3000 }, { do: 'quietCheckpoint' }],
  ['but after a waiting message', running, { changedAtMs: 0, nowMs: 3000, messageSeq: 1 }, { do: 'message' }],
  [
    'and not in mid-turn',
    running,
    { changedAtMs: 0, nowMs: 3000, turn: 'working', messageSeq: 1 },
    wait(Infinity),
  ],
  [
    'nor soon after a slow capture',
    running,
    { changedAtMs: 0, nowMs: 3000, quietCheckpointAtMs: 9000 },
    wait(9000),
  ],
  [
    'nor with checkpoint: never',
    evolve(running, ({ vm }) => ({ vm: { options: { ...vm.options, checkpoint: 'never' } } })),
    { changedAtMs: 0, nowMs: 3000 },
    wait(10_000),
  ],
  ['a loss goes before a command', running, { command: 'vm.exec', machine: 'lost' }, { do: 'recover' }],
  ['an evict waits for an earlier message', withEvict, { messageSeq: 4 }, { do: 'message' }],
  ['and goes before a later one', withEvict, { messageSeq: 6 }, { do: 'evict', reason: 'command' }],
  [
    'many messages bring a checkpoint forward',
    running,
    { messageSeq: 1, unsaved: { sinceMs: 0, messages: 1000 } },
    { do: 'checkpoint' },
  ],
  ['a sleeping VM is let go', hibernated, { machine: 'none' }, { do: 'release' }],
  ['but not until it is stored', hibernated, { machine: 'none', upload: 'failing' }, wait(Infinity)],
  ['nor with a message', hibernated, { machine: 'none', messageSeq: 1 }, { do: 'message' }],
  ['a failed wake backs off', hibernated, { machine: 'none', messageSeq: 1, restoreAtMs: 2000 }, wait(2000)],
  [
    'a stopping host takes no new work',
    running,
    { drainByMs: 5000, command: 'vm.exec', messageSeq: 1 },
    { do: 'evict', reason: 'shutdown' },
  ],
  ['gives a turn until its deadline', running, { drainByMs: 5000, turn: 'working' }, wait(5000)],
  [
    'and then captures it as it is',
    running,
    { drainByMs: 500, turn: 'working' },
    { do: 'evict', reason: 'shutdown' },
  ],
  [
    'leaves a VM that it cannot capture running',
    running,
    { drainByMs: 500, captureAtMs: 1 },
    { do: 'leave' },
  ],
  [
    'and hands over one that has work',
    hibernated,
    { machine: 'none', drainByMs: 500, messageSeq: 1 },
    { do: 'handOver' },
  ],
  [
    'a drain that is no exit waits for the store',
    hibernated,
    { machine: 'none', drainByMs: 500, upload: 'failing', isExiting: false },
    wait(Infinity),
  ],
  ['an idle VM makes room', running, { mustEvict: true }, { do: 'evict', reason: 'pressure' }],
  ['but not one that has a message', running, { mustEvict: true, messageSeq: 1 }, { do: 'message' }],
  [
    'and a message goes before an expiry',
    hibernated,
    { machine: 'none', expired: true, messageSeq: 1 },
    { do: 'message' },
  ],
];
for (const [title, record, given, expected] of STEPS) {
  test(`next step: ${title}`, () => assert.deepEqual(nextStep(record, { ...QUIET, ...given }), expected));
}

test('a claim raises the epoch and keeps the outbox', () => {
  const again = claim(running, 'a', 'h');
  assert.deepEqual([again.epoch, again.outbox], [running.epoch + 1, running.outbox]);
  assert.equal(claim({ ...running, owner: null }, 'a', 'other').owner, 'other');
});

test('each event takes the next number, and an id that is fixed by it', () => {
  const [{ id, sequence, source, type }] = running.outbox.events;
  assert.deepEqual(
    [id, sequence, source, type],
    ['u-2', '00000000000000000002', '/torpor/vms/u', 'torpor.vm.restored'],
  );
});

test('the attempts at a message outlive the replay of earlier ones', () => {
  const failedOnce = evolve(
    running,
    (record) => attemptFailed(record, at(9), error),
    (record) => messageDone(record, at(8)),
  );
  assert.equal(failedAttempts(failedOnce, at(9)), 1);
  assert.equal(failedAttempts(failedOnce, { seq: 9, timeUs: 1 }), 0, 'a reused sequence is another message');
  assert.equal(evolve(failedOnce, (record) => messageDone(record, at(9))).attempts, null);
});

test('a recovery rewinds to the snapshot that it starts from, and counts the execs that it lacks', () => {
  const pointer = { digest: 'e'.repeat(64), inbox: at(3), foreign: false };
  const busy = evolve(
    withExec,
    () => ({ vm: { pending: [] } }),
    ({ vm }) => captured(vm, { pointer }),
    ({ vm }) => execStarted(vm, exec(4)),
    (record) => messageDone(record, at(7)),
  );
  for (const [from, inbox, lostExecs] of [
    ['local', at(3), 1],
    ['stored', START, 2],
  ]) {
    const recovered = evolve(
      busy,
      ({ vm }) => lost(vm, 'h', error, vm[from], new Date(0)),
      restore('recover'),
    );
    assert.deepEqual([recovered.inbox, recovered.outbox.events[0].data.lostExecs], [inbox, lostExecs]);
  }
  assert.deepEqual(evolve(busy, restore('wake')).inbox, at(7));
});

test('a back-off doubles up to a limit', () => {
  const backoff = new Backoff();
  assert.deepEqual(
    Array.from({ length: 8 }, () => backoff.fail(0)),
    [250, 500, 1000, 2000, 4000, 8000, 15_000, 15_000],
  );
});

test('a clock that was set back makes no answered message new again', () => {
  const [early, late] = [
    { seq: 10, timeUs: 900 },
    { seq: 11, timeUs: 500 },
  ];
  const { inbox } = evolve(
    running,
    (record) => messageDone(record, early),
    (record) => messageDone(record, late),
  );
  assert.deepEqual(
    [early, late, { seq: 12, timeUs: 501 }, { seq: 3, timeUs: 901 }].map((position) =>
      isAfter(position, inbox),
    ),
    [false, false, true, true],
  );
});

test('an upload counts even when a later capture is already waiting', () => {
  const [first, second] = ['1', '2'].map((digit) => ({
    digest: digit.repeat(64),
    inbox: at(Number(digit)),
    foreign: false,
  }));
  const { vm } = evolve(
    running,
    ({ vm }) => captured(vm, { pointer: second }),
    ({ vm }) => stored(vm, first, new Date(0)),
  );
  assert.deepEqual([vm.stored, vm.local], [first, second]);
});

test("a verdict's event has no other field of the command's body", () => {
  const body = { vm: 'a', verdict: 'won', score: 1 };
  const { outbox } = evolve(running, ({ vm }) => judged(vm, body, cause(2)));
  assert.deepEqual(outbox.events[0].data, { uid: 'u', parent: null, verdict: 'won', score: 1 });
});

test('under pressure, a VM that computes goes after those that are idle', () => {
  assert.equal(idleSinceMs(running.vm, QUIET), 0);
  assert.equal(idleSinceMs(running.vm, { ...QUIET, ...computing(900) }), 900);
});

test("after a crash, an agent's memory is given up only for files that a replay would not bring back", () => {
  const message = (nowMs) => ({ nowMs, hasMessage: true, hasWritten: false });
  const write = (nowMs) => ({ nowMs, hasMessage: false, hasWritten: true });
  const keeps = (record, ...looks) =>
    mayHaveOwnFiles(record, record.vm, looks.reduce(afterLook, NOTHING_SEEN));
  const answered = evolve(running, (record) => messageDone(record, at(7)));
  assert.equal(keeps(withExec, message(0)), true, 'an exec');
  assert.equal(keeps(running), true, 'with no message, any write is a background one');
  assert.equal(keeps(answered, write(0), message(1)), true, 'a write before a message');
  assert.equal(keeps(answered, message(0), write(9000)), true, 'a write long after one');
  assert.equal(keeps(answered), false, 'a message that another worker delivered');
  assert.equal(keeps(running, message(0)), false, 'a message in progress');
  assert.equal(
    keeps(answered, message(0), write(900), write(5900)),
    false,
    "a message's write, and its journal",
  );

  const booted = (record) => ({ ...record, vm: { ...record.vm, kept: [{ reason: 'boot' }], losses: [{}] } });
  assert.equal(keeps(booted(running), write(0)), false, 'an agent that crashes its guest as it starts');
  assert.equal(keeps(booted(withExec)), true);
});

test('each restart of an agent is in one event, whatever a guest reports again or takes back', () => {
  let record = running;
  const report = (...counted) => {
    const change = agentRestarted(
      record.vm,
      counted.map(([reason, count]) => ({ reason, count })),
    );
    if (!change) return [];
    record = evolve(record, () => change);
    return record.outbox.events.map(({ data }) => `${data.reason} ${data.count}`);
  };
  assert.deepEqual(report(['exited', 1]), ['exited 1']);
  assert.deepEqual(report(['exited', 4], ['timeout', 1], ['exited', 4]), ['exited 3', 'timeout 1']);
  record = evolve(record, restore('wake'));
  assert.deepEqual(report(['exited', 4], ['timeout', 1]), []);
  assert.deepEqual(report(['exited', 2]), []);
  record = evolve(record, () => ({ vm: { run: 2 } }));
  assert.deepEqual(report(['exited', 1]), ['exited 1'], 'a new run counts afresh');
});
