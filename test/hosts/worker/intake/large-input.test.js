// Input that is too deep or too large is refused on each way in, and whatever refused it goes on working.
import assert from 'node:assert/strict';
import { truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import { SecretSources } from '#dist/hosts/worker/secrets/sources.js';
import { readKeys } from '#dist/hosts/snapshots/stores/keys.js';
import { decodeEvent } from '#dist/src/bus/repositories/events/events.js';
import { readTemplateFile } from '#dist/src/client/templates/template-files.js';
import { readConfig } from '#dist/src/gateway/config.js';
import { callerOf } from '../../../src/gateway/rest/http.js';
import { mcpFor } from '../../../src/gateway/mcp/mcp-client.js';
import { torporIn } from '../../../support/cli.js';
import { gatewayFor } from '../../../support/gateway.js';
import { World } from '../../../support/world.js';
import { deliver, hookOf, SECRET, senders } from '../../../src/gateway/webhooks/senders.js';
import { modelHost } from '../../../support/model-fleet.js';

const world = new World();
before(() => world.start(modelHost({ lease: '30s' })).then(() => world.client.create('alice')));
after(() => world.stop());

const nested = (depth) => '['.repeat(depth) + ']'.repeat(depth);
const wide = (count) => `[${'0,'.repeat(count)}0]`;
const lines = (count, line) => Array.from({ length: count }, (_, index) => line(index)).join('\n');
const [DEEP, WIDE] = [
  /is nested deeper than the limit of 256 levels/,
  /has more values than the limit of \d+/,
];

async function assertAnswers() {
  await world.client.signal('alice', 'key', JSON.parse(nested(255)));
  assert.ok(await world.ask('alice'));
}

test('on the bus', async () => {
  for (const [id, data, message] of [
    ['just-over', nested(256), DEEP],
    ['deep', nested(8000), DEEP],
    ['wide', wide(200_000), WIDE],
  ]) {
    const body = `{"vm":"alice","key":"key","data":${data}}`;
    await world.post('vm.signal', body, id);
    const { error } = await world.outcome(`result.alice.${id}`);
    const status = await world.bus.nc.request('status.vm.get', body, { timeout: 60_000 });
    assert.deepEqual([error.code, status.json().error.code], ['too_large', 'too_large']);
    assert.match(error.message, message);
  }
  await assertAnswers();
});

test('in the SDK, which also refuses what JSON cannot hold', async () => {
  const cycle = [];
  cycle.push(cycle);
  for (const [data, message] of [
    [JSON.parse(nested(8000)), DEEP],
    [cycle, /cannot be written as JSON/],
    [{ id: 1n }, /cannot be written as JSON/],
  ]) {
    await assert.rejects(world.client.signal('alice', 'key', data), { code: 'invalid_request', message });
    await assert.rejects(world.client.send('alice', data), { code: 'invalid_request', message });
  }
});

test("in a guest's call, which fails without costing the VM its machine", async () => {
  await assert.rejects(world.ask('alice', 'nest 257'), { code: 'agent_failed', message: DEEP });
  await assertAnswers();
  assert.equal((await world.client.get('alice')).generation.counter, 1);
});

test('in an event that another program published', async () => {
  const [event] = await world.events('alice');
  const withData = (json) => JSON.stringify({ ...event, data: { x: 'here' } }).replace('"here"', json);
  assert.ok(decodeEvent(withData(nested(10))));
  assert.equal(decodeEvent(withData(nested(8000))), undefined);
});

test('in the body of a REST call or a webhook', async (t) => {
  const gateway = await gatewayFor(
    t,
    world,
    { webhooks: { hook: hookOf('github', { vm: 'alice' }) } },
    { SECRET },
  );
  for (const [data, message] of [
    [nested(8000), DEEP],
    [wide(50_000), WIDE],
  ])
    assert.match(
      (await callerOf(gateway).refused(413, 'POST /v1/vms', `{"vm":"a","command":${data}}`)).message,
      message,
    );
  for (const [data, status, text] of [
    [nested(1_000_000), 413, DEEP],
    [wide(4_000_000), 413, WIDE],
    [wide(60_000), 202, /./],
  ]) {
    const answer = await deliver(gateway, 'hook', senders.github(`{"data":${data}}`));
    assert.equal(answer.status, status);
    assert.match(answer.text, text);
  }
});

test('in an MCP call', async (t) => {
  const { use } = await mcpFor(t, { NATS_URL: world.url }, '--vms', '*');
  for (const [message, refusal] of [
    [JSON.parse(nested(300)), DEEP],
    [JSON.parse(wide(50_000)), WIDE],
    ['"id":0}'.repeat(1_500_000), /over the limit of 10 MiB/],
  ])
    await assert.rejects(use('send', { vm: 'alice', message }), refusal);
  assert.ok((await use('send', { vm: 'alice', message: 'x'.repeat(200_000) })).reply);
});

test('in a file of settings', async () => {
  const file = join(world.folder, 'settings.yaml');
  const readers = [readTemplateFile, readConfig, (path) => SecretSources.open(path, { mustExist: true })];
  const doubling = (first, next) =>
    `a0: &a0 ${first}\n${lines(60, (n) => `a${n + 1}: &a${n + 1} ${next(`*a${n}`)}`)}`;
  for (const [text, message] of [
    [`env: ${nested(5000)}`, DEEP],
    [`${'- '.repeat(20_000)}a\nb: 1`, DEEP],
    [`- &a x\n${lines(5000, () => '- *a')}`, /more anchors and aliases than the limit of 5000/],
    ['env: &a { x: *a }', DEEP],
    [doubling('[x]', (alias) => `[${alias}, ${alias}]`), WIDE],
    [`%YAML 1.1\n---\n${doubling('{}', (alias) => `{ <<: [${alias}, ${alias}] }`)}`, WIDE],
  ]) {
    await writeFile(file, text);
    for (const read of readers) await assert.rejects(read(file), { code: 'too_large', message });
  }
  await truncate(file, 48 * 1024 * 1024);
  for (const read of [...readers, readKeys])
    for (const path of [file, '/dev/zero'])
      await assert.rejects(read(path), { code: 'too_large', message: /over the limit of 512 KiB/ });
  const { exitCode, stderr } = await torporIn(world.folder, ['template', 'build', file, '--url', world.url]);
  assert.equal(exitCode, 2);
  assert.match(stderr, /over the limit of 512 KiB/);
});

test('but a file may use one anchor many times, though no key twice', async () => {
  const file = join(world.folder, 'many.yaml');
  const text = `name: bot\nenv:\n  A: &a x\n${lines(500, (n) => `  A${n}: *a`)}`;
  await writeFile(file, text);
  assert.equal((await readTemplateFile(file)).template.env.A499, 'x');
  await writeFile(file, `${text}\n  A7: y`);
  await assert.rejects(readTemplateFile(file), /line 504, column 3 \(duplicate key\)/);
});
