import assert from 'node:assert/strict';
import fc from 'fast-check';
import { SupervisorState } from '#dist/schemas/guest/supervisor-state.js';
import { step } from '#dist/src/supervisor/step.js';
import { busyConnections, dueAtMs } from '#dist/src/supervisor/views.js';
import { property } from '../../support/property.js';
import { restored, Rig } from './rig.js';

const CALLS = [
  ...[
    'GET /next',
    'GET /next',
    'POST /reply/m',
    'POST /fail/m',
    'GET /reply/m',
    'POST /chunk/m',
    'POST /outbox',
  ],
  ...['POST /wait/m?key=go', 'GET /lifecycle', 'GET /lifecycle?ack=false', 'POST /ack/1', 'POST /ack/2'],
  ...[
    'POST /effects/e',
    'PUT /effects/e',
    'DELETE /effects/e',
    'PUT /holds/h',
    'PUT /timers/t?in=1s',
    'GET /%',
  ],
];
const INPUTS = [
  ...[1, 2].map((attempt) => ({ type: 'deliver', key: 'k', id: 'm', attempt, timeoutMs: 30_000 })),
  ...['wake', 'fork', 'recover'].map((reason) => restored(reason, { isDisconnected: reason === 'wake' })),
  ...['a', 'a', 'b', null].map((agent) => ({ type: 'thawed', agent })),
  ...['recalled', 'blocked', 'frozen'].map((type) => ({ type })),
  { type: 'forget', key: 'k' },
  { type: 'suspend', reason: 'idle' },
];
const EXIT = { exitCode: 1, signal: null };

const act = fc.oneof(
  { weight: 4, arbitrary: fc.constantFrom(...CALLS).map((line) => (rig) => rig.call(line)) },
  { weight: 4, arbitrary: fc.constantFrom(...INPUTS).map((input) => (rig) => rig.take(input)) },
  fc.constantFrom(100, 10_000, 60_000).map((ms) => (rig) => rig.pass(ms)),
  fc.constant((rig) => rig.answerAll({ state: 'new' })),
  fc.constant((rig) => rig.take({ type: 'exited', run: rig.state.agent.run, exit: EXIT, tail: '' })),
  fc.nat(20).map((connection) => (rig) => rig.take({ type: 'gone', connection })),
);
const acts = fc.array(act, { minLength: 20, maxLength: 60 });

property(
  'any state can be kept by a guest and read back, and a step changes no earlier state',
  [acts],
  (all) => {
    const rig = new Rig();
    for (const each of all) {
      const [before, json] = [rig.state, JSON.stringify(rig.state)];
      each(rig);
      assert.equal(JSON.stringify(before), json);
      const kept = JSON.parse(JSON.stringify(rig.state));
      assert.deepEqual(SupervisorState.parse(kept), kept);
    }
  },
);

property('each request is answered at most once, and is remembered until it is', [acts], (all) => {
  const rig = new Rig();
  const made = [];
  const take = rig.take.bind(rig);
  rig.take = (input) => (input.type === 'request' && made.push(input.connection), take(input));
  for (const each of all) each(rig);
  const ended = rig.outputs.filter((output) => ['respond', 'close'].includes(output.do));
  const known = [...ended.map(({ connection }) => connection), ...busyConnections(rig.state)];
  assert.deepEqual(
    known.sort((a, b) => a - b),
    made,
  );
});

property('an alarm leaves nothing due, so a guest is never rung in a loop', [acts], (all) => {
  const rig = new Rig();
  for (const each of all) {
    each(rig);
    const atMs = Math.max(dueAtMs(rig.state), rig.nowMs);
    if (atMs < Infinity)
      assert.ok(dueAtMs(step(rig.state, { type: 'alarm', hasOtherWork: false }, atMs).state) > atMs);
  }
});
