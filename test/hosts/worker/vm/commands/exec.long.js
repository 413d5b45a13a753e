import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { PassThrough, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import { LIMITS } from '#dist/schemas/limits.js';
import { range, until } from '../../../../support/until.js';
import { useWorld } from '../../../../support/world.js';

const world = useWorld({ agent: false });

async function box() {
  await world.client.create('box', { env: { FROM_VM: 'vm' } });
  return (command, options) => world.client.exec('box', command, options);
}

test('an exec has its input, folder and environment, and gives its output and exit code', async () => {
  const exec = await box();
  const script =
    'cat /dev/stdin; echo "$PWD $FROM_VM $OWN $0" > /dev/stdout; echo oops > /dev/stderr; exit 7';
  assert.deepEqual(
    await exec(['sh', '-c', script, '$(a b);*'], { stdin: 'zoë\n', cwd: '/etc', env: { OWN: 'own' } }),
    {
      ...{ exitCode: 7, signal: null, timedOut: false, truncated: false },
      ...{ stdout: 'zoë\n/etc vm own $(a b);*\n', stderr: 'oops\n', encoding: 'utf8' },
    },
  );
  const bytes = randomBytes(1000).toString('base64');
  assert.equal((await exec(['cat'], { stdin: bytes, encoding: 'base64' })).stdout, bytes);
  assert.match(
    await world.sh('box', 'node --version; python3 --version; git --version; curl --version'),
    /^v2\d.*Python 3.*git version.*curl \d/s,
  );
});

test('a command that cannot run, is killed or times out has the exit code that a shell would give', async () => {
  const exec = await box();
  const missing = await exec(['no-such-program']);
  assert.deepEqual(
    [missing.exitCode, missing.stderr],
    [127, 'torpor: cannot run no-such-program: No such file or directory\n'],
  );
  assert.equal((await exec(['true'], { cwd: '/nowhere' })).exitCode, 126);
  assert.equal((await exec(['true', 'x'.repeat(200_000)])).exitCode, 126);
  const killed = await exec(['sh', '-c', 'kill -TERM $$']);
  assert.deepEqual([killed.exitCode, killed.signal], [143, 'SIGTERM']);
  const slow = await exec(['sh', '-c', 'setsid sleep 600 & sleep 600'], { timeout: '1s' });
  assert.deepEqual([slow.exitCode, slow.timedOut], [137, true]);
  await until('its children are gone too', async () => (await exec(['pgrep', 'sleep'])).exitCode === 1);
});

test('output is cut to fit, and says so', async () => {
  const exec = await box();
  const text = await exec(['sh', '-c', 'yes | head -c 400000']);
  assert.deepEqual([text.stdout.length, text.truncated], [LIMITS.execOutputBytes, true]);
  const controls = await exec(['head', '-c', '250000', '/dev/zero']);
  assert.deepEqual([controls.stdout.length, controls.truncated], [LIMITS.execOutputBytes / 2, true]);
});

test('a running exec keeps the VM awake, goes on across a forced evict, and runs once', async () => {
  await world.client.create('box', { keepalive: '300ms' });
  const running = world.sh(
    'box',
    'echo run >> /tmp/runs; sleep 1; touch /tmp/slept; until [ -e /tmp/go ]; do sleep 0.1; done; cat /tmp/runs',
  );
  await world.sh('box', 'until [ -e /tmp/slept ]; do sleep 0.1; done');
  const { generation } = await world.client.get('box');
  assert.deepEqual((await world.client.evict('box', { force: true })).generation, generation);
  await world.sh('box', 'touch /tmp/go');
  assert.equal(await running, 'run');
});

test('a VM runs a limited number of execs at once', async () => {
  const exec = await box();
  for (const index of range(LIMITS.pendingCommands))
    await world.post('vm.exec', { vm: 'box', command: ['sleep', '600'] }, `e${index}`);
  await assert.rejects(exec(['true']), { code: 'queue_full', retryable: true });
  await world.client.delete('box');
  assert.equal((await world.outcome('result.box.e1')).error.code, 'deleted');
});

test('a live exec passes megabytes both ways, across a hibernation', async () => {
  await box();
  const input = randomBytes(2 * 1024 * 1024);
  const [stdin, stdout, stderr] = [new PassThrough(), new PassThrough(), new PassThrough()];
  const running = world.client.execLive('box', ['sh', '-c', 'cat; echo done >&2'], { stdin, stdout, stderr });
  stdin.write(input.subarray(0, 1_000_000));
  await once(stdout, 'readable');
  const output = buffer(stdout);
  await world.client.evict('box', { force: true });
  stdin.end(input.subarray(1_000_000));

  assert.equal((await running).exitCode, 0);
  stdout.end();
  assert.ok(input.equals(await output));
  assert.equal(String(stderr.read()), 'done\n');
});

test('a live exec need not read its input, and is killed when its caller gives up', async () => {
  await box();
  const stdout = new PassThrough();
  const endless = Readable.from(range(1000).map(() => Buffer.alloc(100_000)));
  assert.equal(
    (await world.client.execLive('box', ['true'], { stdin: endless, stdout, stderr: stdout })).exitCode,
    0,
  );

  const caller = new AbortController();
  stdout.once('data', () => caller.abort());
  const options = { id: 'given-up', stdout, stderr: stdout, signal: caller.signal };
  await assert.rejects(world.client.execLive('box', ['sh', '-c', 'yes'], options), {
    name: 'AbortError',
  });
  const { signal, truncated } = await world.outcome('result.box.given-up');
  assert.deepEqual([signal, truncated], ['SIGKILL', true]);
});

test("npm takes a new folder for its project, and the agents' library can still be imported there", async () => {
  await box();
  const script = `mkdir /tmp/new; cd /tmp/new; npm prefix
    node --input-type=module -e 'import { serve } from "torpor/agent"; console.log(typeof serve)'`;
  assert.equal(await world.sh('box', script), '/tmp/new\nfunction');
});
