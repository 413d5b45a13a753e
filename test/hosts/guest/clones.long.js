import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { test } from 'node:test';
import { useWorld } from '../../support/world.js';
import { assertFresh, drawInClones } from './clones.js';

const world = useWorld({ agent: false });

const PROGRAMS = { node: '/opt/draw.cjs', python3: '/opt/draw.py' };
/** Python's second number after `random.seed(42)`. */
const AFTER_42 = 0.025010755222666936;

const sourceOf = (path) => readFile(new URL(path.replace('/opt', '../../fixtures'), import.meta.url), 'utf8');

for (const [program, path] of Object.entries(PROGRAMS)) {
  for (const mode of ['library', 'plain']) {
    const vm = `${program}-${mode}`;
    test(`16 forks of a warm ${program} agent (${mode}) share no key, UUID or random number`, async () => {
      const source = await sourceOf(path);
      const command = ['sh', '-c', `printf %s "$1" > ${path}; exec ${program} ${path} ${mode}`, 'sh', source];
      await world.client.create(vm, { command });
      await world.ask(vm);
      await world.client.snapshot(vm, { name: vm });
      const draws = await drawInClones(world, { snapshot: vm }, 16, (fork) => world.ask(fork));
      assertFresh([...draws, await world.ask(vm)], vm);
      if (program === 'python3') assert.deepEqual(draws[0].seeded, { own: AFTER_42, resumed: AFTER_42 });
    });
  }
}

test('other processes draw fresh numbers at once, even in a busy loop, unless they chose a seed', async () => {
  await world.client.create('busy', { memoryMib: 512 });
  const { commands, files } = world.client.vm('busy');
  for (const path of Object.values(PROGRAMS)) await files.write(path, await sourceOf(path));
  // Each is stopped once it spins, so that the next one has the CPU to start on.
  const start = async (name, command, options = {}) => {
    const { pid } = await commands.run(`exec ${command} /tmp/${name}`, { background: name, ...options });
    await world.begun('busy', name);
    await world.sh('busy', `kill -STOP ${pid}`);
    return pid;
  };
  await world.sh('busy', 'echo "openssl_conf = mine\n[mine]" > /opt/mine.cnf');
  const env = { NODE_OPTIONS: '--no-warnings', PYTHONPATH: '/opt', OPENSSL_CONF: '/opt/mine.cnf' };
  const pids = [
    await start('node', 'node /opt/draw.cjs spin', { env, user: 'nobody' }),
    await start('python', 'python3 /opt/draw.py spin', { env, user: 'nobody' }),
    await start('bare', 'env -i /usr/bin/python3 -I /opt/draw.py spin'),
    await start('node-bare', 'env -i /usr/bin/node --require torpor/agent /opt/draw.cjs spin'),
    await start('node-seeded', 'node --random-seed=42 /opt/draw.cjs seeded'),
    await start('python-seeded', 'python3 /opt/draw.py seeded'),
  ];
  await world.sh('busy', `kill -CONT ${pids.join(' ')}`);
  await world.client.snapshot('busy', { name: 'busy' });
  await world.client.delete('busy');

  const names = ['node', 'python', 'bare', 'node-bare', 'node-seeded', 'python-seeded'];
  const script = `for name in ${names.join(' ')}; do until [ -e /tmp/$name ]; do sleep 0.1; done; cat /tmp/$name; echo; done`;
  const draws = await drawInClones(world, { snapshot: 'busy' }, 3, async (fork) =>
    (await world.sh(fork, script)).split('\n').map((line) => JSON.parse(line)),
  );
  for (const [index, name] of names.entries())
    assertFresh(
      draws.map((drawn) => drawn[index]),
      name,
    );
  assert.equal(draws[0].at(-1).seeded.random, AFTER_42);
});

test("the image's OpenSSL settings, the user's own, and a sitecustomize of the user's stay in force", async () => {
  await world.client.create('settings');
  await world.sh(
    'settings',
    `rule='ssl_conf = ssl\\n[ssl]\\nsystem_default = rule\\n[rule]\\nCiphersuites ='
     printf "[openssl_init]\\n$rule TLS_AES_128_GCM_SHA256\\n" >> /etc/ssl/openssl.cnf
     printf "openssl_conf = mine\\n[mine]\\n$rule TLS_AES_256_GCM_SHA384\\n" > /opt/mine.cnf
     echo 'print("customized")' > /opt/sitecustomize.py`,
  );
  const script =
    'openssl ciphers -s -tls1_3; openssl list -random-instances | grep -m1 -o "@.*"; python3 -c pass';
  const run = async (env) => (await world.client.vm('settings').commands.run(script, { env })).stdout;
  assert.equal(await run({}), 'TLS_AES_128_GCM_SHA256\n@ torpor\n');
  assert.equal(
    await run({ OPENSSL_CONF: '/opt/mine.cnf', PYTHONPATH: '/opt' }),
    'TLS_AES_256_GCM_SHA384\n@ torpor\ncustomized\n',
  );
});
