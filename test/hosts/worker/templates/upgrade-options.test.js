import assert from 'node:assert/strict';
import { test } from 'node:test';
import { heldSecretsOf } from '#dist/schemas/records/provenance.js';
import { DEFAULT_OPTIONS } from '#dist/schemas/values/options.js';
import { originOf } from '#dist/src/lifecycle/origin.js';
import { created, rebased, reconfigured } from '#dist/src/lifecycle/transitions/options.js';
import { provenanceFromTemplate, upgraded } from '#dist/src/lifecycle/upgrade/options.js';

const template = (options) => ({ ...DEFAULT_OPTIONS, ...options });
const create = (origin, given, facts) => created(origin, given, { uid: 'new', ...facts }).record.vm;
const fromTemplate = (options, given, facts) =>
  create({ options: template(options), template: {}, parent: null, holdsNoSecrets: true }, given, facts);
const snapshotOf = (vm) => originOf({ ...vm, name: 'snapshot', vm: 'parent' });
const fork = (vm, given) => create(snapshotOf(vm), given, { uid: 'fork' });

test('an option that the VM was given stays, even if it equals the old template', () => {
  const old = { command: ['old'], keepalive: '1h', ttl: '1d', env: { A: 'old', B: 'old', C: 'old' } };
  const vm = reconfigured(fromTemplate(old, { keepalive: '1h' }), { env: { A: 'old' } });
  assert.deepEqual(
    upgraded(vm, template({ command: ['new'], keepalive: '1s', env: { A: 'new', B: 'new' } })).options,
    template({ command: ['new'], keepalive: '1h', env: { A: 'old', B: 'new' } }),
  );
});

test('what a fork inherited follows a template that sets it, and otherwise stays', () => {
  const parent = fromTemplate({ ttl: '1d' }, { command: ['parent'], labels: { a: 'b' } });
  const vm = fork(fork(parent, {}), { timeout: '1m' });
  const kept = { labels: { a: 'b' }, timeout: '1m' };
  assert.deepEqual(upgraded(vm, template()).options, template({ ...kept, command: ['parent'] }));
  const once = upgraded(vm, template({ command: ['new'], timeout: '2m' }));
  assert.deepEqual(once.options, template({ ...kept, command: ['new'] }));
  assert.deepEqual(upgraded(once, template()).options, template(kept));
});

test('an upgrade never widens a network that someone narrowed', () => {
  const wide = template({ network: ['public', '10.0.0.0/8'] });
  const narrowed = fromTemplate({}, { network: ['dns'] });
  const byToken = fromTemplate({}, { network: ['dns'] }, { caller: 'a' });
  for (const vm of [narrowed, fork(narrowed, {}), byToken, fork(byToken, {})])
    assert.deepEqual(upgraded(upgraded(vm, wide), template()).options.network, ['dns']);
  assert.deepEqual(upgraded(fromTemplate({}, {}), wide).options.network, wide.network);
});

test("a token's policy does not take the place of a stricter template's", () => {
  const vm = fromTemplate({}, { network: 'public' }, { caller: 'a' });
  const { options, narrowing } = upgraded(vm, template({ network: 'none' }));
  assert.deepEqual([options.network, narrowing.from], ['none', 'none']);
});

test('a released record gets its provenance by comparison', () => {
  const old = template({ command: ['old'], env: { A: 'old' } });
  const snapshot = { ...old, command: ['parent'] };
  const options = { ...snapshot, env: { A: 'old', B: 'own' } };
  assert.deepEqual(provenanceFromTemplate(options, old).optionSources, {
    given: ['command', 'env.B'],
    inherited: [],
  });
  assert.deepEqual(provenanceFromTemplate(options, old, snapshot).optionSources, {
    given: ['env.B'],
    inherited: ['command'],
  });
});

test('a secret is held for as long as the memory that had it', () => {
  assert.deepEqual(heldSecretsOf(fromTemplate({ secrets: ['key'] }, { secrets: [] })), []);
  const given = fromTemplate({}, { secrets: ['key'] });
  const vm = { ...given, ...reconfigured(given, { secrets: ['other'] }) };
  assert.deepEqual(heldSecretsOf(fork(vm, {})), ['other', 'key']);
  assert.deepEqual(heldSecretsOf(rebased(vm, snapshotOf(fork(vm, {})))), ['other', 'key']);

  const booted = rebased(vm, { ...snapshotOf(vm), holdsNoSecrets: true });
  assert.deepEqual(heldSecretsOf(booted), ['other']);
  assert.deepEqual(heldSecretsOf(rebased(booted, snapshotOf(given))), ['other', 'key']);
  assert.throws(() => rebased(booted, snapshotOf(fork(vm, {}))), { code: 'forbidden' });
  const next = { ...upgraded(vm, template()), template: {}, holdsNoSecrets: true, isUpgrade: true };
  assert.deepEqual(heldSecretsOf(rebased(vm, next)), ['other']);
});
