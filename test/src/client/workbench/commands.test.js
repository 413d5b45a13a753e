import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect as dial } from 'node:net';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { CommandExitError, connect } from 'torpor';
import { range, until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';

const world = useWorld({ agent: null });

async function box(options = {}) {
  await world.client.create('box', options);
  return world.client.vm('box');
}

test('a command has its streams, folder, environment, user, time-out and signals', async () => {
  const { commands } = await box();
  const heard = [];
  const result = await commands.run('cat; [[ -n $A ]] && echo "$PWD $A $B"; printf é >&2', {
    ...{ stdin: 'in\n', cwd: '/data', env: { A: 'a b' }, envs: { B: '$(x)' } },
    onStdout: (piece) => heard.push(piece),
  });
  assert.deepEqual(
    [result.stdout, result.stderr, heard.join('')],
    ['in\n/data a b $(x)\n', 'é', result.stdout],
  );

  const asUser = await commands.run('echo $(id -un) $USER $HOME $PWD > /dev/stdout', { user: 'daemon' });
  assert.equal(asUser.stdout, 'daemon daemon /usr/sbin /usr/sbin\n');
  await assert.rejects(commands.run(['true'], { user: 'nemo' }), { exitCode: 126, message: /no user nemo/ });
  await assert.rejects(commands.run(['sleep', '600'], { timeoutMs: 100 }), (error) => {
    assert.deepEqual(
      [error instanceof CommandExitError, error.code, error.timedOut],
      [true, 'command_failed', true],
    );
    return true;
  });
  await assert.rejects(commands.run('true', { cdw: '/' }), { message: /unknown field "cdw"/ });

  const trapping = commands.start(
    ['sh', '-c', 'trap "echo caught; exit 7" USR1; echo set; sleep 600 & wait'],
    {
      onStdout: (piece) => piece.includes('set') && trapping.signal('SIGUSR1'),
    },
  );
  await assert.rejects(trapping.wait(), { exitCode: 7, stdout: 'set\ncaught\n' });
});

test('a background process lets the VM sleep, and a new client finds it, reads all it wrote and stops it', async () => {
  const { commands } = await box({ keepalive: '300ms' });
  const counting =
    'sleep 600 & trap "echo bye; exit 3" TERM; i=0; while :; do echo $((i+=1)); sleep 0.05; done';
  const { id, pid } = await commands.run(['sh', '-c', counting], { background: true });

  let [output, from] = ['', 0];
  for (const round of range(3)) {
    await world.asleep('box');
    const client = await connect({ url: world.url });
    const attached = client.vm('box').commands.connect(id, { from, onStdout: (piece) => (output += piece) });
    const before = output.length;
    await until(`round ${round} has more lines`, () => output.length > before + 20);
    await attached.disconnect();
    from = attached.offset;
    await client.close();
  }
  await world.client.update('box', { keepalive: '5m' });
  assert.deepEqual(
    (await commands.list()).map((each) => [each.id, each.pid, each.exit]),
    [[id, pid, null]],
  );
  await assert.rejects(commands.run('true', { background: id }), { code: 'conflict' });
  assert.equal((await commands.stop(id)).exit.exitCode, 3);
  const rest = await commands
    .connect(id, { from })
    .wait()
    .catch((error) => error);
  const lines = (output + rest.stdout).trim().split('\n');
  assert.deepEqual(lines, [...range(lines.length - 1).map(String), 'bye']);
  assert.equal(await world.sh('box', 'pgrep -c sleep || true'), '0');
  await assert.rejects(commands.stop('nobody'), { code: 'not_found', message: /no process nobody/ });
});

test('only the end of unread output is kept, and a gap is told; a reader that is there misses nothing', async () => {
  const { commands } = await box();
  const bytes = 1_500_000;
  await commands.run(`head -c ${bytes} /dev/zero; read go; head -c ${bytes} /dev/zero`, {
    background: 'flood',
  });
  await until('it has written', async () => (await commands.list())[0].outputBytes === bytes);
  let count = 0;
  const stdin = (async function* () {
    await until('the reader is there', () => count > 0);
    yield 'go\n';
  })();
  const attached = commands.connect('flood', { from: 0, stdin, onData: (data) => (count += data.length) });
  assert.equal((await attached.wait()).truncated, true);
  assert.equal(attached.offset, 2 * bytes);
  assert.ok(count > bytes + 900_000 && count <= bytes + 2 ** 20, `${count} bytes came`);
});

test('a terminal is real: it has a size that follows, and Ctrl-C ends the job in the foreground', async () => {
  const { pty } = await box();
  let screen = '';
  const terminal = pty.create({
    cols: 100,
    rows: 30,
    onData: (data) => (screen += Buffer.from(data).toString()),
  });
  const type = (keys, expected) => {
    terminal.sendInput(keys);
    return until(`the screen shows ${expected}`, () => expected.test(screen));
  };
  await type('stty size; tty\n', /30 100\r\n\/dev\/pts\/\d/);
  await terminal.resize({ cols: 120, rows: 40 });
  await type('stty size; sh -c "echo is$((1+1)); exec sleep 600"\n', /40 120\r\nis2/);
  await type('\x03', /\^C[^]*# $/);
  await type('echo code $?\n', /code 130/);
  terminal.sendInput('exit 5\n');
  await assert.rejects(terminal.wait(), { exitCode: 5 });
});

test('a connection to a forwarded port wakes the VM, which sleeps again while the port still listens', async () => {
  const vm = await box({ keepalive: '300ms' });
  const server = `
import socket
server = socket.create_server(("::1", 8000), family=socket.AF_INET6)
print("up")
while True:
    client, _ = server.accept()
    client.sendall(client.makefile("rb").read().upper())
    client.close()`;
  let isUp = false;
  const started = await vm.commands.run(['python3', '-c', server], {
    background: true,
    onStdout: () => (isUp = true),
  });
  await until('the server is up', () => isUp);
  await started.disconnect();
  const errors = [];
  const [open, closed] = [
    await vm.forward(8000),
    await vm.forward(8001, { onError: (error) => errors.push(error.message) }),
  ];
  await world.asleep('box');

  const words = ['one', 'two', 'x'.repeat(300_000)];
  const answers = await Promise.all(words.map((word) => text(dial(open.port, open.address).end(word))));
  assert.deepEqual(
    answers,
    words.map((word) => word.toUpperCase()),
  );
  await once(dial(closed.port, closed.address).resume(), 'close');
  assert.match(errors[0], /Nothing listens on port 8001/);
  await assert.rejects(vm.forward(8000, { localPort: open.port }), { code: 'conflict' });
  await world.asleep('box');
  await Promise.all([open.close(), closed.close()]);
});

test('a connection that is dropped does not pass for the end of its process', async () => {
  const { commands } = await box();
  await commands.run('echo up; sleep 600', { background: 'job' });
  // With one id they are one attachment, so the guest ends it as it would after a silence.
  const [dropped, leaving] = [1, 2].map(() => commands.connect('job', { id: 'shared' }));
  await until('one is attached', () => dropped.offset ?? leaving.offset);
  await leaving.disconnect();
  await assert.rejects(dropped.wait(), { code: 'interrupted' });
});
