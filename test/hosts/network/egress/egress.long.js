// Real clients in a real VM, against the small internet. The tests share the VM "app", and run in order.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { execa } from 'execa';
import { cached, digestOf } from '#dist/hosts/image/cache.js';
import { folderFor, processesIn } from '../../../support/folders.js';
import { isolate } from '../../../support/isolated.js';
import { until } from '../../../support/until.js';
import { World } from '../../../support/world.js';
import { writeFiles } from '../../worker/templates/images.js';
import { Internet, OPEN_PORT, PUBLIC } from '../internet.js';
import { publishPackages } from '../packages.js';

const INSTALL = [
  ...['--only-binary=:all:', '--python-version=3.13', '--no-compile', '--platform=manylinux_2_28_x86_64'],
  ...['--platform=manylinux2014_x86_64', 'openai==3.77.0', 'anthropic==2.25.0'],
];
// The packages are fetched before the test loses its network.
const sdks = await cached('test-model-sdks', digestOf(INSTALL), async (folder, scratch) => {
  await execa('python3', ['-m', 'pip', 'install', '--target', join(scratch, 'sdks'), ...INSTALL]);
  await execa('tar', ['-cf', join(folder, 'sdks.tar'), '-C', scratch, 'sdks']);
});
await isolate(import.meta.url);

const CONNECTIONS = 40;
const MBPS = 8;
const VALUE = `sk-${randomBytes(20).toString('hex')}`;
const SECRETS = ['openai', 'anthropic', 'git', 'packages'];
const NAMES = ['api.openai.com', 'API.Anthropic.com.', 'git.test', 'registry.npmjs.org', 'pypi.org'];
const WORDS = ['one', 'two', 'three', 'four'];
const fixture = (name) => fileURLToPath(new URL(`../../../fixtures/${name}`, import.meta.url));

const internet = new Internet();
const world = new World();
const more = new EventEmitter();
const sh = (script, vm = 'app') => world.sh(vm, script);
const makeHost = (options) =>
  internet.makeHost({
    ...options,
    secrets: join(internet.folder, 'secrets.yaml'),
    networkConnections: CONNECTIONS,
  });

/** Streams two words as each maker's API would, and echoes the headers of any other request. */
async function serve({ url, headers }, response) {
  if (url === '/more') return void response.end(String(more.emit('more')));
  if (url === '/away') return void response.writeHead(302, { location: 'https://service.test/' }).end();
  const isOpenAi = url === '/v1/chat/completions';
  if (!isOpenAi && url !== '/v1/messages' && url !== '/slow')
    return void response.end(
      `${headers.host} ${headers.authorization === `Bearer ${VALUE}`} ${headers.authorization}`,
    );
  if (headers.authorization !== `Bearer ${VALUE}` && headers['x-api-key'] !== VALUE)
    return void response.writeHead(401).end();
  response.writeHead(200, { 'content-type': 'text/event-stream' });
  for (const text of isOpenAi ? WORDS.slice(0, 2) : WORDS.slice(2)) {
    const [event, data] = isOpenAi
      ? ['', { choices: [{ delta: { content: text } }] }]
      : [
          'event: content_block_delta\n',
          { type: 'content_block_delta', delta: { type: 'text_delta', text } },
        ];
    response.write(`${event}data: ${JSON.stringify(data)}\n\n`);
    await once(more, 'more');
  }
  response.end();
}

before(async () => {
  await internet.start();
  await publishPackages(internet);
  internet.service = serve;
  const common = { file: 'value', ca: 'cert.pem', templates: '*' };
  const secrets = {
    openai: { ...common, hosts: 'api.openai.com' },
    anthropic: { ...common, hosts: 'api.anthropic.com', header: 'X-Api-Key' },
    git: { ...common, hosts: 'git.test', username: 'robot' },
    packages: { ...common, hosts: ['registry.npmjs.org', 'pypi.org'] },
  };
  await writeFile(join(internet.folder, 'value'), VALUE);
  await writeFile(join(internet.folder, 'secrets.yaml'), JSON.stringify(secrets));
  await internet.protect('git.test', `Basic ${btoa(`robot:${VALUE}`)}`);
  for (const site of secrets.packages.hosts) await internet.protect(site, `Bearer ${VALUE}`);
  await world.start(makeHost);
  const network = [...NAMES, 'service.test', 'service.test:8000', '*.wild.test', 'inner.test'];
  await world.client.create('app', { network, memoryMib: 768, checkpoint: 'never' });
  await world.client.exec('app', ['tee', '/root/ca.pem'], { stdin: internet.certificate });
});
after(async () => {
  try {
    await world.checkAndClear();
  } finally {
    await world.stop();
    await internet.stop();
  }
});

test('a guest reaches the names of its policy, undecrypted, and is refused all else with an event', async () => {
  assert.ok((await world.client.get('app')).network.includes('api.anthropic.com'));
  const output = await sh(`try() { curl -sm 60 --cacert /root/ca.pem "$@" || printf "exit $?"; echo; }
    try https://service.test/
    try http://service.test:8000/
    try https://a.wild.test/
    try https://stolen-data.model.test/
    try https://model.test/ --resolve model.test:443:${PUBLIC[0]}
    try https://${PUBLIC[0]}/
    try https://inner.test/
    try http://service.test:8000/ -H 'Host: model.test' -o /dev/null -w '%{http_code}'
    try http://service.test:${OPEN_PORT}/
    getent hosts stolen-data.wild.test | cut -d' ' -f1`);
  assert.deepEqual(output.split('\n'), [
    ...['service.test', 'service.test:8000', 'a.wild.test'].map((host) => `${host} false undefined`),
    ...['exit 6', 'exit 35', 'exit 35', 'exit 35', '403', 'exit 7', '192.0.0.8'],
  ]);
  assert.deepEqual([...new Set(internet.queries)].sort(), ['a.wild.test', 'inner.test', 'service.test']);

  const refusals = await until('the refusals are published', async () => {
    const events = await world.events('app', 'network.refused');
    return events.length >= 5 && events;
  });
  assert.deepEqual(
    refusals.map(({ data }) => [data.protocol, data.name ?? data.address, data.port, data.reason]),
    [
      ['dns', 'stolen-data.model.test', undefined, 'name'],
      ['tls', 'model.test', 443, 'name'],
      ['tls', PUBLIC[0], 443, 'unnamed'],
      ['tls', 'inner.test', 443, 'address'],
      ['http', 'model.test', 8000, 'name'],
    ],
  );
  const { pid } = (await processesIn(world.folder)).find(({ isProxy }) => isProxy);
  assert.match(await readFile(`/proc/${pid}/status`, 'utf8'), /^CapEff:\s+0+$/m);
});

test('the SDKs of OpenAI and Anthropic stream with bound secrets, in programs that started before the VM had any', async () => {
  const { outputFiles } = await build({
    entryPoints: [fixture('model-clients.js')],
    ...{ bundle: true, platform: 'node', minify: true, write: false, external: ['torpor/agent'] },
  });
  const { files } = world.client.vm('app');
  await files.write('/root/agent.cjs', outputFiles[0].contents);
  await files.write('/root/clients.py', await readFile(fixture('model_clients.py')));
  await files.write('/root/sdks.tar', await readFile(join(sdks, 'sdks.tar')));
  await world.client.update('app', { command: ['node', '/root/agent.cjs'] });
  await world.ask('app', 'ready');
  await sh(`tar -xf sdks.tar; rm sdks.tar
    (PYTHONPATH=$PYTHONPATH:sdks python3 -B clients.py > /tmp/words 2>&1 || true; touch /tmp/loaded /tmp/done) &
    until [ -e /tmp/loaded ]; do sleep 0.5; done`);

  await world.client.update('app', { secrets: SECRETS });
  assert.deepEqual(await world.ask('app', 'call'), WORDS);
  const words = await sh('touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.5; done; cat /tmp/words');
  assert.equal(words, WORDS.join('\n'));
});

test('curl, git, npm and pip are let in by secrets that the guest cannot read, have echoed or redirect', async () => {
  const output =
    await sh(`cat ca.pem /usr/local/share/ca-certificates/torpor.crt > both.pem; cd "$(mktemp -d)"
    git clone -q https://git.test/repo.git; cat repo/file
    npm install --silent --no-audit --no-update-notifier --cache cache greet; cat node_modules/greet/file
    pip download -q --no-cache-dir --disable-pip-version-check greet; ls *.whl
    curl -sS https://api.openai.com/; echo
    curl -sSL --cacert /root/both.pem https://api.openai.com/away; echo
    cat /run/torpor/secrets/openai | tr - ' '`);
  assert.deepEqual(output.split('\n'), [
    ...['from git', 'from npm', 'greet-1.0-py3-none-any.whl'],
    `api.openai.com true Bearer ${'*'.repeat(VALUE.length)}`,
    'service.test false undefined',
    'torpor placeholder openai',
  ]);
});

test("a stream with a secret outlives the worker's restart, and ends when the policy closes its name", async () => {
  const start = (file) =>
    sh(`(curl -sN https://api.openai.com/slow || echo broke; echo ended) > ${file} &
      until grep -q three ${file}; do sleep 0.1; done`);
  const outcome = (file) =>
    sh(`until grep -q ended ${file}; do sleep 0.1; done; grep -oE 'four|broke' ${file}`);
  await start('/tmp/first');
  await world.host.stop('SIGKILL');
  await world.host.start();
  await sh('true');
  await until('the stream has ended', () => !more.emit('more'));
  assert.equal(await outcome('/tmp/first'), 'four');

  await start('/tmp/second');
  await world.client.update('app', { network: ['git.test'] });
  assert.equal(await outcome('/tmp/second'), 'broke');
  more.removeAllListeners();
});

test('under "public", only the bound hosts are decrypted, and a VM has a limited number of connections', async () => {
  await world.client.update('app', { network: 'public' });
  const output = await sh(`curl -sS https://api.openai.com/ | cut -d' ' -f2
    curl -sS --cacert /root/ca.pem https://service.test/; echo
    curl -sSk https://${PUBLIC[0]}/ -H 'Host: api.openai.com'; echo
    curl -sS http://api.openai.com:8000/; echo
    bash -c 'for ((n = 0; n < 99; n++)); do exec {fd}<> /dev/tcp/${PUBLIC[0]}/${OPEN_PORT} || break; done; echo $n'`);
  const lines = output.split('\n');
  const opened = Number(lines.pop());
  assert.deepEqual(lines, [
    'true',
    ...['service.test', 'api.openai.com', 'api.openai.com:8000'].map((host) => `${host} false undefined`),
  ]);
  assert.ok(opened > CONNECTIONS / 2 && opened <= CONNECTIONS, `${opened} connections`);
});

test('the agent goes on in a fork on another host, and the value is in no snapshot, event or log', async () => {
  const marker = randomBytes(20).toString('hex');
  await sh(`rm -r sdks; echo ${marker} | rev > /dev/shm/marker`);
  await world.client.snapshot('app', { name: 'bound' });
  const trusted = await sh('cat /usr/local/share/ca-certificates/torpor.crt');
  const first = world.host;
  await world.client.delete('app');
  await first.stop();
  await world.addHost((options) => makeHost({ ...options, networkMbps: MBPS }));
  await world.client.create('fork', { snapshot: 'bound', network: NAMES });
  assert.deepEqual(await world.ask('fork', 'call'), WORDS);
  const { files } = world.client.vm('fork');
  const readAuthority = async () => (await files.read('/usr/local/share/ca-certificates/torpor.crt')).trim();
  assert.equal(await readAuthority(), trusted);
  await world.sleep('fork');
  assert.deepEqual(await world.ask('fork', 'call'), WORDS);
  assert.equal(await readAuthority(), trusted);

  // The second host's cache has the snapshot unpacked, and the bus's folder has every record, event and log.
  const holds = async (text) =>
    (await execa('grep', ['-rqFD', 'skip', '-e', text, world.folder], { reject: false })).exitCode === 0;
  assert.equal(await holds([...marker].reverse().join('')), true, "the search sees the guest's memory");
  assert.equal(await holds([VALUE, btoa(`robot:${VALUE}`)].join('\n')), false);
  assert.ok(world.hosts.every(({ log }) => !log.includes(VALUE)));
});

test("a download takes no less time than the host's limit on the rate allows", async () => {
  const seconds = 3;
  // The first second's worth may come at once.
  const bytes = (seconds + 1) * MBPS * 125_000;
  await internet.serve('git.test', 'large', randomBytes(bytes));
  const startMs = performance.now();
  assert.equal(await sh('curl -fsS https://git.test/large | wc -c', 'fork'), String(bytes));
  assert.ok(performance.now() - startMs >= seconds * 1000);
});

test("an agent that started in its template's build uses a bound secret, until the operator revokes that", async (t) => {
  const agent = `import ssl, urllib.request, torpor_agent
context = ssl.create_default_context()
torpor_agent.serve(lambda _: urllib.request.urlopen("https://service.test/", context=context).read().decode().split())`;
  const network = ['service.test'];
  const file = { name: 'bot', network, secrets: ['brief'], command: ['python3', '-c', agent] };
  const setup = { network, script: '! getent hosts model.test' };
  const folder = await writeFiles(await folderFor(t), { 'torpor.yaml': JSON.stringify({ ...file, setup }) });
  const list = join(internet.folder, 'secrets.yaml');
  const brief = { file: 'value', ca: 'cert.pem', hosts: network, ttl: '5s', templates: 'bot' };
  await world.client.delete('fork');
  await writeFile(list, JSON.stringify({ brief }));
  await world.client.buildTemplate(folder);
  const [, hasSecret] = await world.ask('bot', '', { template: 'bot' });
  assert.equal(hasSecret, 'true');

  await writeFile(list, JSON.stringify({ brief: { ...brief, templates: 'other' } }));
  const ask = () => sh('curl -sk https://service.test/ || true', 'bot');
  await until('the secret is no longer added', async () => (await ask()) === 'service.test false undefined');
});
