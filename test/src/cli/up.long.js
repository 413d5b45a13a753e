// One user's session, in order, with `torpor up` and no flags.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import { checkEvents } from '../../support/check-events.js';
import { torporIn, torporOnTerminal } from '../../support/cli.js';
import { machinesIn, makeFolder, removeFolder } from '../../support/folders.js';
import { until } from '../../support/until.js';

let home, up;
const torpor = (args, options) => torporIn(home, typeof args === 'string' ? args.split(' ') : args, options);

async function output(args, options) {
  const { exitCode, stdout, stderr } = await torpor(args, options);
  assert.equal(exitCode, 0, stderr);
  return stdout;
}

/** In a process group of its own, as a shell would start it. */
async function start() {
  up = torpor('up', { detached: true });
  const ended = up.then(({ stderr }) => [stderr]);
  assert.match(
    String(await Promise.race([once(up.stdout, 'data'), ended])),
    /^Torpor is up: bus 127\.0\.0\.1:\d+/,
  );
}

const childrenOfUp = async () =>
  (await readFile(`/proc/${up.pid}/task/${up.pid}/children`, 'utf8')).trim().split(' ').map(Number);

before(async () => {
  home = await makeFolder();
  await start();
});
after(async () => {
  up.kill('SIGKILL');
  await up;
  await removeFolder(home);
});

test('other commands find the bus, whose password only its user can read', async () => {
  const agent = await readFile(new URL('../../../examples/counter.py', import.meta.url), 'utf8');
  const create = [
    'vm',
    'create',
    'alice',
    '-l',
    'note=a\x1b[2Jb',
    '-e',
    'PASSED',
    '--keepalive',
    '1h',
    '--',
    'python3',
    '-c',
    agent,
  ];
  assert.equal(await output(create, { env: { PASSED: 'on' } }), 'alice is running (generation 1)');
  assert.match(await output('send alice hello there'), /^hello there is message 1 for/);
  assert.match(
    JSON.parse(await output('send alice --json', { input: 'piped' })).text,
    /^piped is message 2 for/,
  );
  assert.match(await output('url'), /^nats:\/\/torpor:[0-9a-f]{48}@127\.0\.0\.1:\d+$/);
  for (const file of ['bus.json', 'bus/nats.conf', 'gateway.json'])
    assert.equal((await stat(join(home, file))).mode & 0o077, 0);
});

test('its gateway is on loopback, and answers only to its token', async () => {
  const [url, token] = [await output('url --gateway'), await output('url --token')];
  assert.match(url, /^http:\/\/127\.0\.0\.1:\d+$/);
  const statusWith = async (given) =>
    (await fetch(`${url}/v1/vms/alice`, { headers: { Authorization: `Bearer ${given}` } })).status;
  assert.deepEqual([await statusWith('wrong'), await statusWith(token)], [401, 200]);
});

test('a second one on the same folder is refused', async () => {
  const { exitCode, stderr } = await torpor('up');
  assert.equal(exitCode, 4);
  assert.match(stderr, /already running/);
});

test('a terminal gets a table, a pipe gets fields, and neither gets a label as escape codes', async () => {
  assert.equal(
    await torporOnTerminal(home, 'vm ls'),
    'NAME   STATE    GENERATION  KEEPALIVE  FROM       LABELS\nalice  running  1           1h         default@1  note=ab',
  );
  assert.equal(await output('vm ls'), 'alice\trunning\t1\t1h\tdefault@1\tnote=ab');
  assert.match(await output('vm show alice'), /^state\trunning$/m);
  assert.deepEqual(JSON.parse(await output('vm show alice --json')).labels, { note: 'a\x1b[2Jb' });
});

test('vm exec passes on stdin, stdout, stderr and the exit code', async () => {
  const input = randomBytes(300_000);
  const result = await torpor(['vm', 'exec', 'alice', '--', 'sh', '-c', 'cat; echo $PASSED >&2; exit 42'], {
    input,
    encoding: 'buffer',
    stripFinalNewline: false,
  });
  assert.deepEqual([result.exitCode, Buffer.from(result.stderr).toString()], [42, 'on\n']);
  assert.ok(input.equals(result.stdout));
  assert.equal(
    await output('vm exec alice -- echo --json'),
    '--json',
    'it does not wait for an open stdin to end',
  );
  assert.equal(JSON.parse(await output('vm exec alice --json -- echo hi')).stdout, 'hi\n');
  assert.equal((await torpor('vm exec alice --timeout 200ms -- sleep 600')).exitCode, 124);
  assert.equal((await torpor('vm exec nobody -- true')).exitCode, 125);
});

test('vm update takes the flags of vm create, and refuses what it cannot do', async () => {
  const updated = JSON.parse(
    await output('vm update alice --memory-mib 300 --network DNS,10.1.0.0/16 --network 10.2.0.1 --json'),
  );
  assert.deepEqual(
    [updated.memoryMib, updated.network, updated.keepalive],
    [300, ['dns', '10.1.0.0/16', '10.2.0.1'], '1h'],
  );
  assert.match(await output('vm show alice'), /^network\tdns,10.1.0.0\/16,10.2.0.1$/m);
  assert.equal(await output('vm update alice --network none'), 'alice is updated, and is running');
  for (const [flags, message] of [
    ['', /Give an option/],
    [' --network https://example.com', /only the host name/],
  ]) {
    const { exitCode, stderr } = await torpor(`vm update alice${flags}`);
    assert.deepEqual([exitCode, message.test(stderr)], [2, true], stderr);
  }
});

test('snapshots are taken, listed, forked, restored and removed', async () => {
  assert.equal(await output('snapshot take alice at-2'), 'at-2');
  assert.match(await output('snapshot ls'), /^at-2\talice\t/);
  assert.match(await output('send bob hi --snapshot at-2'), /is message 3/);
  assert.equal(await output('vm evict bob'), 'bob is hibernated');
  assert.equal(await output('vm restore bob --snapshot at-2'), 'bob is running (generation 2)');
  assert.equal(await output('vm rm bob'), 'bob is deleted');
  assert.equal(await output('snapshot rm at-2'), 'at-2 is deleted');
  assert.equal(await output('snapshot ls --json'), '[]');
});

test('each kind of failure has its exit code, and is JSON on request', async () => {
  const codes = {
    'send nobody hi': 3,
    'vm create a.b': 2,
    'vm create alice': 4,
    'vm create x --keepalive 5': 2,
  };
  for (const [args, code] of Object.entries(codes)) assert.equal((await torpor(args)).exitCode, code, args);
  assert.deepEqual(JSON.parse((await torpor('vm show nobody --json')).stdout), {
    ok: false,
    error: {
      code: 'not_found',
      message: 'There is no VM named nobody. Create it first, or check the name.',
      retryable: false,
    },
  });
});

test('Ctrl-C hibernates everything, and the next start goes on from there at the same address', async (t) => {
  const url = await output('url');
  const following = torpor('events alice --type vm.evicted --follow');
  t.after(() => following.kill());
  const heard = once(following.stdout, 'data');
  await output('vm evict alice');
  assert.match(String(await heard), /alice\t\d+\tvm\.evicted\tuser:torpor\tcommand/);
  following.kill('SIGINT');
  assert.equal((await following).exitCode, 0);
  assert.match(await output('send alice awake'), /is message 3/);

  process.kill(-up.pid, 'SIGINT');
  const { exitCode, stderr } = await up;
  assert.equal(exitCode, 0, stderr);
  assert.deepEqual(await machinesIn(home), []);
  const down = await torpor('vm ls');
  assert.deepEqual([down.exitCode, /Start it with "torpor up"/.test(down.stderr)], [5, true]);

  await start();
  assert.equal(await output('url'), url);
  assert.match(await output('send alice back'), /is message 4/);
});

test('a bus that dies is started again, and kill -9 of it all loses nothing', async () => {
  const isBus = async (pid) =>
    (await readFile(`/proc/${pid}/comm`, 'utf8').catch(() => '')) === 'nats-server\n';
  const findBus = async () => {
    for (const pid of await childrenOfUp()) if (await isBus(pid)) return pid;
  };
  process.kill(await findBus(), 'SIGKILL');
  await until('the bus is back', async () => (await torpor('vm ls')).exitCode === 0);
  assert.match(await output('send alice still'), /is message 5/);

  const bus = await findBus();
  up.kill('SIGKILL');
  await up;
  await until(
    'the bus has gone with it',
    async () => (await readFile(`/proc/${bus}/cmdline`, 'utf8').catch(() => '')) === '',
  );
  await start();
  assert.match(await output('send alice adopted'), /is message 6/);

  const events = checkEvents((await output('events --json')).split('\n').map((line) => JSON.parse(line)));
  assert.deepEqual(
    events.filter(({ type }) => type === 'torpor.vm.failed'),
    [],
  );
});
