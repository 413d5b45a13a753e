import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { GatewayFile } from '#dist/schemas/config/gateway.js';
import { isName } from '#dist/schemas/values/names.js';
import { readConfig } from '#dist/src/gateway/config.js';
import { Payload } from '#dist/src/gateway/webhooks/payload.js';
import { destinationOf } from '#dist/src/gateway/webhooks/routes.js';
import { folderFor } from '../../../support/folders.js';
import { range } from '../../../support/until.js';
import { hookOf } from './senders.js';

const routed = (routes, type, payload) =>
  destinationOf(routes, {
    id: 'id',
    type,
    payload: Payload.parse(Buffer.from(typeof payload === 'string' ? payload : JSON.stringify(payload))),
  });
const routesOf = (...routes) =>
  GatewayFile.parse({ webhooks: { a: hookOf('github', ...routes) } }).webhooks.a.routes;

test("the example's routes filter, signal, give each pull request a VM and pool the rest", async () => {
  const file = fileURLToPath(new URL('../../../../examples/gateway.yaml', import.meta.url));
  const [{ routes }] = (await readConfig(file, { GITHUB_WEBHOOK_SECRET: 's' })).webhooks;
  const pull = { repository: { full_name: 'acme/shop' }, pull_request: { number: 7 } };
  const { vm } = routed(routes, 'pull_request.opened', pull);
  assert.equal(
    vm,
    'pr-acme-shop-7-ccd7798b5c154beb5a386e8e',
    'a name never changes, or its VM would be lost',
  );
  const approval = routed(routes, 'pull_request_review.submitted', {
    ...pull,
    review: { state: 'approved', user: { login: 'x' } },
  });
  assert.deepEqual([approval.vm, approval.signal], [vm, { key: 'approved', data: { by: 'x' } }]);
  assert.equal(routed(routes, 'pull_request.opened', { ...pull, sender: { type: 'Bot' } }).vm, undefined);
  assert.equal(routed(routes, 'push', {}), undefined);
  const pooled = range(100).map(
    (n) => routed(routes, 'issues.edited', { repository: { full_name: `r${n}` } }).vm,
  );
  assert.deepEqual([...new Set(pooled)].sort(), ['triage-1', 'triage-2', 'triage-3', 'triage-4']);
});

test('ids that look alike get different VMs, whatever they hold', () => {
  const routes = routesOf({ vm: { name: 'twenty-characters-xx', by: ['a', 'b'] }, template: 't' });
  const pairs = [
    ['a-b', 'c'],
    ['a', 'b-c'],
    ['A', 'b-c'],
    ['a.b', 'c'],
    ['a*>', ' '],
    ['é', '😀'],
    ['x'.repeat(999), 'y'],
    [`y${'x'.repeat(998)}`, 'y'],
  ];
  const payloads = [
    ...pairs.map(([a, b]) => ({ a, b })),
    '{"a":9007199254740993,"b":0.12345678901234567}',
    '{"a":9007199254740992,"b":0.12345678901234567}',
  ];
  const names = payloads.map((payload) => routed(routes, '', payload).vm);
  assert.ok(names.every(isName));
  assert.equal(new Set(names).size, payloads.length);
  assert.equal(routed(routes, '', { a: 1, b: 2 }).vm, routed(routes, '', { a: '1', b: '2' }).vm);
  for (const payload of [{ a: 1 }, { a: 1, b: null }, { a: 1, b: {} }, { a: 1, b: '' }, [], 'null'])
    assert.equal(routed(routes, '', payload), undefined);
});

test('a long id and the items of a batch are found behind any number of escapes', () => {
  for (const text of ['', '\\', '\\"}', '\u2028', '\n'.repeat(9e6), '\\'.repeat(9e6)]) {
    const item = `{"text":${JSON.stringify(text)},"id":9007199254740993}`;
    assert.deepEqual(
      Payload.parse(Buffer.from(`[${item},{}]`))
        .items()
        .map((payload) => payload.text('id')),
      ['9007199254740993', undefined],
    );
  }
});

test("a signal's key comes from the payload, and a pattern takes any text", () => {
  const routes = routesOf(
    { where: { ref: ['refs/*/v*', 5] }, vm: 'shop', signal: { key: 'paid/{order.id}' } },
    { vm: 'rest' },
  );
  assert.deepEqual(routed(routes, 't', { ref: 'refs/tags/v1', order: { id: 3 } }).signal, {
    key: 'paid/3',
    data: { type: 't' },
  });
  for (const payload of [{ ref: 5 }, { ref: 'refs/v1', order: { id: 3 } }])
    assert.equal(routed(routes, 't', payload).vm, 'rest');
});

test('a mistake in the file is named with its place, and no secret is quoted', async (t) => {
  const file = join(await folderFor(t), 'gateway.yaml');
  const hook = (lines) =>
    `webhooks:\r\n  a:\r\n    provider: github\r\n${lines.map((line) => `    ${line}\r\n`).join('')}`;
  for (const [text, message] of [
    [
      hook(['secret: hunter2', 'routes: [{ vm: a }]']),
      /line 4: "webhooks\.a\.secret\.0": write it as \{ env: NAME \}/,
    ],
    [
      hook(['secret: { env: S }', 'routes:', '  - vm: a', '    tmplate: b']),
      /line 7: "webhooks\.a\.routes\.0": unknown field "tmplate"/,
    ],
    [
      hook(['secret: { env: S }', 'routes:', '  - vm: { name: a, by: id }']),
      /line 6: .*give the route a "template"/,
    ],
    ...[
      ['create: false, template: t', /\.create": a route creates VMs if/],
      ['create: true', /\.create": a route creates VMs if/],
      ['options: { ttl: 1d }', /\.options": they are for the VMs that this route creates/],
      ['template: t, options: { ttl: soon }', /\.options\.ttl"/],
      ['template: t, options: { caller: a }', /unknown field "caller"/],
      ['template: t, options: { network: }', /\.options\.network": is empty/],
      [`template: t, options: { env: { A: hunter2${'x'.repeat(8192)} } }`, /may take 8192 bytes/],
      [
        `template: t, options: { labels: { ${range(11).map((n) => `l${n}: '{a}'`)} } }`,
        /may take 8192 bytes/,
      ],
      ['signal: { key: k }, deleteAfterReply: true', /only a message has a reply/],
    ].map(([fields, reason]) => [hook(['secret: { env: S }', `routes: [{ vm: a, ${fields} }]`]), reason]),
    [
      hook(['secret: { env: UNSET }', 'routes: [{ vm: a }]']),
      /"webhooks\.a\.secret\.env: UNSET": the secret is empty/,
    ],
    ['tokens:\n  ci: { secret: { env: S }, scopes: read }', /"tokens\.ci\.secret.*16 or more characters/],
    ['outbound:\n  a: { url: "http://a", secret: { env: S }, outbox: true }', /"outbound\.a\.secret.*whsec_/],
    ['listen: 80\n  x: [', /not valid YAML at line 1/],
    ['listen: 8787', /never runs without authentication/],
    ['# nothing yet\n', /never runs without authentication/],
  ]) {
    await writeFile(file, `\ufeff${text}`);
    await assert.rejects(
      readConfig(file, { S: 'hunter2' }),
      (error) => (assert.match(error.message, message), !error.message.includes('hunter2')),
    );
  }
});
