// What a request, or a long list, can do to the worker that answers it.
import assert from 'node:assert/strict';
import { after, before, test } from 'node:test';
import { z } from 'zod';
import { LIMITS } from '#dist/schemas/limits.js';
import { DEFAULT_OPTIONS } from '#dist/schemas/values/options.js';
import { STATUS } from '#dist/schemas/requests/status.js';
import { Endpoint } from '#dist/src/bus/connection/rpc.js';
import { modelHost } from '../../support/model-fleet.js';
import { range } from '../../support/until.js';
import { World } from '../../support/world.js';

const DIGEST = 'a'.repeat(64);
const DEEP = '['.repeat(100_000) + ']'.repeat(100_000);

let world, bus;
before(async () => {
  world = new World();
  await world.start(modelHost({ lease: '15s' }));
  ({ bus } = world);
});
after(() => world.stop());

async function ask(subject, body) {
  const data = Buffer.from(typeof body === 'string' ? body : JSON.stringify(body));
  const answer = await bus.nc.request(subject, data, { timeout: 30_000 });
  return JSON.parse(answer.string());
}

const entryOf = (kib) => ({
  digest: DIGEST,
  recipe: DIGEST,
  options: { ...DEFAULT_OPTIONS, command: ['echo', 'x'.repeat(kib * 1024)] },
});

/** As the host gives them: the SDK would read the bus by itself if the host had ended. */
async function pagesOf(subject, field, first = {}) {
  const pages = [];
  for (let next; next !== null;) {
    const page = await ask(subject, { ...first, after: next });
    assert.equal(page.ok, true, page.error?.message);
    pages.push(page[field]);
    next = page.next;
  }
  return pages;
}

async function assertServing() {
  assert.equal((await ask('status.host.list', {})).hosts[0].state, 'serving');
  assert.ok(await world.ask('witness', 'count', { template: 'default' }));
}

test('templates are listed in pages that are cut by bytes, also within one template', async () => {
  for (const name of ['big-1', 'big-2'])
    for (let count = 0; count < 30; count++) await bus.templates.addVersion(name, entryOf(20));
  const expected = ['big-1', 'big-2'].flatMap((name) => range(30).map((version) => `${name}@${version}`));
  const titles = (templates) => templates.map(({ name, version }) => `${name}@${version}`);

  for (const first of [{}, { limit: 1 }, { limit: 2 }]) {
    const pages = await pagesOf('status.template.list', 'templates', first);
    assert.ok(pages.length > 1);
    assert.deepEqual(titles(pages.flat()), [...expected, 'default@1']);
  }
  assert.deepEqual(titles(await world.client.listTemplates()), [...expected, 'default@1']);
});

test("a version that a template's record has no room for is refused, until an old one is deleted", async () => {
  for (let count = 0; count < 7; count++) await bus.templates.addVersion('full', entryOf(100));
  await assert.rejects(bus.templates.addVersion('full', entryOf(100)), {
    code: 'too_large',
    message: /torpor template rm full@N/,
  });
  await world.client.deleteTemplate('full@7');
  assert.equal((await bus.templates.addVersion('full', entryOf(100))).version, 8);
  assert.deepEqual(await world.client.deleteTemplate('full'), [1, 2, 3, 4, 5, 6, 8]);
});

test('a new version keeps the fields of the record that this release does not know', async () => {
  const table = bus.templates;
  await table.put('later', { format: 1, name: 'later', versions: [], owner: 'a' }, 0);
  await bus.templates.addVersion('later', entryOf(0));
  assert.equal((await table.get('later')).value.owner, 'a');
});

test('VMs with the largest options are listed in pages that fit', async () => {
  const labels = Object.fromEntries(range(120).map((index) => [`label-${index}`, 'x'.repeat(1024)]));
  const names = range(12).map((index) => `wide-${index}`);
  for (const name of names) await world.client.create(name, { labels });
  const pages = await pagesOf('status.vm.list', 'vms');
  assert.equal(pages.length, 2);
  assert.deepEqual(
    pages.flat().map(({ name }) => name),
    names.sort(),
  );
});

test('an answer that is too large, or cannot be written as JSON, becomes an error', async (t) => {
  const answers = { large: { text: 'x'.repeat(LIMITS.messageBytes) }, deep: JSON.parse(DEEP) };
  const endpoint = new Endpoint(bus, 'test.answer', z.object({ kind: z.string() }), z.unknown());
  t.after(endpoint.serve(({ kind }) => Promise.resolve(answers[kind])));
  await assert.rejects(endpoint.request({ kind: 'large' }), {
    code: 'too_large',
  });
  await assert.rejects(endpoint.request({ kind: 'deep' }), {
    code: 'internal',
  });
});

test('a request that is on its way when serving stops is answered, and the stop waits for that', async () => {
  const endpoint = new Endpoint(bus, 'test.stopping', z.object({}), z.object({ ok: z.boolean() }));
  let isHandled = false;
  const stop = endpoint.serve(async () => {
    await bus.vms.find('any');
    isHandled = true;
    return { ok: true };
  });
  const answer = endpoint.request({});
  await stop();
  assert.deepEqual([isHandled, await answer], [true, { ok: true }]);
  await assert.rejects(endpoint.request({}), { code: 'no_host' });
});

test('each subject that a host serves refuses a malformed, deep or huge request', async () => {
  const { id } = world.host;
  const served = [
    ...Object.keys(STATUS),
    'live.template.build',
    `live.host.${id}`,
    `torpor.nudge.${id}`,
    `torpor.offer.${id}`,
  ];
  const keys = JSON.stringify(Object.fromEntries(range(50_000).map((index) => [`k${index}`, 0])));
  const huge = JSON.stringify({ vm: '\u0001'.repeat(170_000) });
  for (const subject of served) {
    for (const body of ['null', '{', huge])
      assert.equal((await ask(subject, body)).error.code, 'invalid_request', subject);
    for (const body of [DEEP, `{"vm":${DEEP}}`, keys])
      assert.equal((await ask(subject, body)).error.code, 'too_large', subject);
  }
  await assertServing();
});

test('a command that is nested deeply gets a result', async () => {
  await assertServing();
  for (const [index, [subject, body]] of [
    ['vm.signal', `{"vm":"witness","key":"k","data":${DEEP}}`],
    ['vm.signal', `{"vm":"witness","key":"k","data":${'['.repeat(8000)}${']'.repeat(8000)}}`],
    ['effect.settle', `{"vm":"witness","key":"k","done":true,"result":${DEEP}}`],
    ['vm.update', `{"vm":"witness","labels":${DEEP}}`],
  ].entries()) {
    await world.post(subject, body, `deep-${index}`);
    assert.equal((await world.outcome(`result.witness.deep-${index}`)).ok, false, subject);
  }
  await assertServing();
});

test('a host does not answer on a subject that stores a record', async () => {
  await assertServing();
  for (const reply of ['$KV.torpor_vms.witness', `torpor.host.${world.host.id}`])
    bus.nc.publish('status.vm.get', '{}', { reply });
  await ask('status.vm.get', {});
  await bus.nc.flush();
  await assertServing();
  assert.equal((await bus.vms.get('witness')).value.name, 'witness');
});

test('a burst of lists is answered in turn', async () => {
  const answers = await Promise.all(range(40).map(() => ask('status.template.list', {})));
  assert.ok(answers.every(({ ok }) => ok));
});
