// What people type in a template's, a gateway's or a host's file, and in a request.
import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { Ajv2020 } from 'ajv/dist/2020.js';
import YAML from 'yaml';
import { SecretSources } from '#dist/hosts/worker/secrets/sources.js';
import { CreateVm } from '#dist/schemas/commands/vm/create.js';
import { ExecVm } from '#dist/schemas/commands/vm/exec.js';
import { UpdateVm } from '#dist/schemas/commands/vm/update.js';
import { GatewayFile } from '#dist/schemas/config/gateway.js';
import { TemplateFile } from '#dist/schemas/config/template.js';
import { parseYaml } from '#dist/schemas/config/yaml.js';
import { jsonSchemas } from '#dist/schemas/documents/json-schemas.js';
import { parse } from '#dist/schemas/parsing/parse.js';
import { commandOf } from '#dist/src/cli/flags/parsers.js';
import { Payload } from '#dist/src/gateway/webhooks/payload.js';
import { destinationOf } from '#dist/src/gateway/webhooks/routes.js';
import { folderFor } from '../support/folders.js';

const ajv = new Ajv2020({ strict: false, validateFormats: false });
const documents = jsonSchemas();
function assertFits(name, value) {
  assert.ok(ajv.validate(documents.get(`${name}.json`), value), `${name}.json: ${ajv.errorsText()}`);
}

/** An editor that checks the file against its JSON schema must accept it too. */
function read(name, schema, text) {
  const value = parseYaml(schema, Buffer.from(text), 'the file');
  assertFits(name, YAML.parse(text, { merge: true }));
  return value;
}
const template = (text) => read('template', TemplateFile, `name: bot\n${text}`);
const gateway = (text) => read('gateway', GatewayFile, text);
const hook = (route) => `webhooks:\n  a: { provider: github, secret: { env: S }, routes: [${route}] }`;
const shell = (line) => ['torpor-sh', '-c', line];

test('text in a file keeps the spelling that was typed', () => {
  const spellings = '8080 true True no 1.10 007 0x10 1e3 +1 .inf 12345678901234567890 2026-01-02 12:30 null';
  for (const text of spellings.split(' ')) {
    const { env, labels, hostLabels } = template(
      `env: { A: ${text} }\nlabels: { a: ${text} }\nhostLabels: { a: ${text} }`,
    );
    assert.deepEqual([env.A, labels.a, hostLabels.a], [text, text, text]);
  }
  assert.deepEqual(
    read('template', TemplateFile, 'name: 007\nfiles: { 1.10: /a }\ncommand: [sleep, 0x10, no]'),
    { name: '007', files: { '1.10': '/a' }, command: ['sleep', '0x10', 'no'] },
  );
  assert.deepEqual(template('env:\n  A:\n  B: ""').env, { A: '', B: '' });
  assert.equal(gateway(hook('{ vm: 007 }')).webhooks.a.routes[0].vm.name, '007');
});

test('"http" may be written in any of its forms', () => {
  const app = { port: 8000, path: '/messages' };
  for (const text of ['{ port: 8000, path: /messages }', '{ port: "8000", path: messages }', '8000/messages'])
    assert.deepEqual(template(`http: ${text}`).http, app);
  for (const text of ['8000', '":8000"', '{ port: 8000 }', '\n  port: 8000\n  path:'])
    assert.deepEqual(template(`http: ${text}`).http, { port: 8000 });
  assert.equal(template('http: none').http, 'none');
  assert.equal(template('http:').http, undefined);
  const pathOf = (path) => parse(CreateVm, { vm: 'a', http: { port: 1, path } }, 'request').http.path;
  assert.equal(pathOf('/a b/é%20?c=d\r\nX: 1'), '/a%20b/%C3%A9%20?c=d%0D%0AX:%201');
  for (const [text, advice] of Object.entries({
    '{ port: 70000 }': /http.port.*from 1 to 65535/,
    '0/messages': /http.port.*from 1 to 65535/,
    '{ port: 8000, path: "http://localhost:8000/messages" }': /http.path.*with no host/,
    '{ path: /messages }': /http.*port/,
    '{ port: 8000, paht: /messages }': /paht/,
    '/messages': /http.*8000\/messages/,
  }))
    assert.throws(() => template(`http: ${text}`), advice);
});

test('a number or a truth value may be quoted, in every field that has one', () => {
  const numbers = {
    memoryMib: 512,
    maxAttempts: 2,
    keepSnapshots: 4,
    vcpus: 2,
    diskMib: 1000,
    maxMemoryMib: 2048,
  };
  for (const mark of ['', '"']) {
    const lines = Object.entries(numbers).map(([name, value]) => `${name}: ${mark}${value}${mark}`);
    assert.deepEqual(template(lines.join('\n')), { name: 'bot', ...numbers });
  }
  for (const text of ['0x200', '512.0', '0512']) assert.equal(template(`memoryMib: ${text}`).memoryMib, 512);
  for (const [text, value] of Object.entries({
    true: true,
    '"true"': true,
    Yes: true,
    no: false,
    off: false,
  }))
    assert.equal(template(`base: { image: a, insecure: ${text} }`).base.insecure, value);
  const { routes } = gateway(hook('{ vm: { name: a, pool: "4" }, ignore: false }, { ignore: "true" }'))
    .webhooks.a;
  assert.deepEqual([routes[0].vm.pool, routes[1].ignore], [4, true]);
  const { a } = gateway(
    'outbound:\n  a: { url: "http://a", secret: { env: S }, replies: "true", outbox: no }',
  ).outbound;
  assert.deepEqual([a.replies, a.outbox], [true, false]);
});

test('an empty field counts as left out', () => {
  const { properties } = documents.get('template.json');
  for (const name of Object.keys(properties).filter((name) => !['name', 'network'].includes(name)))
    for (const empty of ['', '~', 'null'])
      assert.deepEqual(template(`${name}: ${empty}`), { name: 'bot' }, name);
  assert.deepEqual(template('ready:\n  command:\nsetup:\n  script: a\n  timeout:'), {
    name: 'bot',
    ready: {},
    setup: { script: 'a' },
  });
  assert.deepEqual(gateway('listen:\ntokens:\nwebhooks:\noutbound:'), {
    tokens: {},
    webhooks: {},
    outbound: {},
  });
});

test('a command is a line for the shell or a list, and a script is text or a list of lines', () => {
  assert.deepEqual(
    template('command: python3 agent.py\nready: { command: test -e /a }\nsetup: [cd /a, true]'),
    {
      name: 'bot',
      command: shell('python3 agent.py'),
      ready: { command: shell('test -e /a') },
      setup: { script: 'cd /a\ntrue' },
    },
  );
  assert.deepEqual(template('setup: { script: [a, b], network: none }').setup, {
    script: 'a\nb',
    network: 'none',
  });
  const { base, secrets } = template('base: { debian: jq }\nsecrets: key');
  assert.deepEqual([base.debian, secrets], [['jq'], ['key']]);
  assert.deepEqual([['ls | wc'], ['ls'], ['echo', 'a b']].map(commandOf), [
    'ls | wc',
    ['ls'],
    ['echo', 'a b'],
  ]);
});

test('a file may share fields through an anchor', () => {
  const { b } = gateway(
    'tokens:\n  a: &a { secret: { env: A }, scopes: read }\n  b: { <<: *a, vms: b-* }',
  ).tokens;
  assert.deepEqual(b, { secret: { env: 'A' }, scopes: ['read'], vms: ['b-*'] });
});

for (const [schema, text, message] of [
  [TemplateFile, 'name:', /"name": expected string, but it is missing/],
  [TemplateFile, '```yaml\nname: a\n```', /Line 1 of the file has a Markdown code fence/],
  [TemplateFile, 'name:\u00a0a\ncwd: /', /Line 1 of the file has a no-break/],
  [TemplateFile, 'name: a\nenv:\n\u00a0\u00a0A: 1', /Line 3 of the file has a no-break/],
  [TemplateFile, 'name: a\nkeepAlive:', /unknown field "keepAlive"/],
  [TemplateFile, 'name: a\nmemoryMib: 512Mi', /line 2: "memoryMib": give a whole number/],
  [TemplateFile, 'name: a\ndiskMib: 1.000', /"diskMib": give a whole number/],
  [TemplateFile, 'name: a\nmemoryMib: "8"', /"memoryMib": Too small/],
  [TemplateFile, 'name: a\nbase: { image: a, insecure: maybe }', /use true or false/],
  [TemplateFile, 'name: a\nenv: [A=1]', /give each variable as NAME: value/],
  [TemplateFile, 'name: a\nsetup:\n  - echo step: 1', /line 3: .*quote a line that holds ": "/],
  [TemplateFile, 'name: a\nnetwork:\n#  - 10.0.0.1', /"network": is empty/],
  [TemplateFile, 'name: a\nsetup: { script: a, network: }', /"setup.network": is empty/],
  [GatewayFile, 'tokens:\n  a: { secret: { env: S }, scopes: read, vms: }', /"tokens.a.vms": is empty/],
  [
    GatewayFile,
    'outbound:\n  a: { url: "http://a", secret: { env: S }, outbox: true, vms: }',
    /vms": is empty/,
  ],
  [GatewayFile, hook('{ vm: a, where: }'), /where": is empty/],
  [GatewayFile, hook('{ ignore: false }'), /give either "vm" or "ignore: true"/],
]) {
  test(`${JSON.stringify(text.slice(-40))} is refused by name`, () =>
    assert.throws(() => parseYaml(schema, Buffer.from(text), 'the file'), {
      code: 'invalid_request',
      message,
    }));
}

test("a route's condition matches the payload's text as typed, and its number by value", () => {
  const fits = (typed, json) => {
    const { routes } = gateway(hook(`{ vm: a, where: { v: ${typed} } }`)).webhooks.a;
    const payload = Payload.parse(Buffer.from(`{"v":${json}}`));
    return destinationOf(routes, { type: 'push', id: '1', payload }) !== undefined;
  };
  const long = '12345678901234567890';
  for (const pair of [
    ['1.10', '"1.10"'],
    ['1.10', '1.1'],
    ['007', '"007"'],
    ['True', 'true'],
    ['null', 'null'],
    [long, long],
  ])
    assert.ok(fits(...pair), pair.join());
  for (const pair of [
    ['1.10', '"1.1"'],
    ['007', '"7"'],
    ['""', '0'],
    [long, '12345678901234567891'],
  ])
    assert.ok(!fits(...pair), pair.join());
});

test("a secret's command may be a line for the shell, and its other fields empty or numeric", async (t) => {
  const file = join(await folderFor(t), 'secrets.yaml');
  await writeFile(
    file,
    '007:\n  command: echo "$TORPOR_VM" | tr a-z A-Z\n  file:\n  ttl:\n  format:\n  templates: 2026\n' +
      'pin: { command: [echo, 0010], templates: ["*"] }',
  );
  const sources = await SecretSources.open(file, { mustExist: true });
  const valueOf = async (name) => (await sources.fetch(name, { vm: 'alice', template: '2026' })).value;
  assert.deepEqual([await valueOf('007'), await valueOf('pin')], ['ALICE', '0010']);
});

test('a request takes the same forms, and its JSON schema says so', () => {
  const common = { vm: 'a', command: 'a | b', env: { PORT: 8080, DEBUG: true, RATE: 0.5 } };
  const stored = { vm: 'a', command: shell('a | b'), env: { PORT: '8080', DEBUG: 'true', RATE: '0.5' } };
  const body = { ...common, memoryMib: '512', labels: { n: 1 } };
  for (const [subject, schema] of Object.entries({ 'vm.create': CreateVm, 'vm.update': UpdateVm })) {
    assert.deepEqual(schema.parse(body), { ...stored, memoryMib: 512, labels: { n: '1' } });
    assert.deepEqual(schema.parse({ vm: 'a', env: null }), { vm: 'a', env: {} });
    assertFits(`command.${subject}`, body);
  }
  assert.deepEqual(ExecVm.parse(common), stored);
  assertFits('command.vm.exec', common);
  for (const [value, message] of [
    [2 ** 64, /"env.A": has lost digits/],
    [undefined, /"env.A": give text/],
    [{}, /"env.A": give text/],
  ])
    assert.throws(() => parse(CreateVm, { vm: 'a', env: { A: value } }, 'command'), { message });
});
