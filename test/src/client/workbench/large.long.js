import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { MAIN, torporIn } from '../../../support/cli.js';
import { until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';

const world = useWorld({ agent: null });

const peakMib = async (pid) =>
  Number(/VmHWM:\s*(\d+)/.exec(await readFile(`/proc/${pid}/status`, 'latin1'))[1]) / 1024;

test('a 500 MiB file goes in and out of a 256 MiB VM in bounded memory', async (t) => {
  await world.client.create('box', { checkpoint: 'never' });
  const [source, back] = [join(world.folder, 'source'), join(world.folder, 'back')];
  await mkdir(source);
  await writeFile(join(source, 'large'), pieces());
  for (const words of [
    [source, 'box:/data'],
    ['box:/data/source', back],
  ]) {
    const copying = torporIn(world.folder, ['vm', 'cp', ...words], { env: { NATS_URL: world.url } });
    let mostMib = 0;
    const watching = setInterval(
      () =>
        void peakMib(copying.pid).then(
          (mib) => (mostMib = mib),
          () => {},
        ),
      200,
    );
    const { exitCode, stderr, durationMs } = await copying;
    clearInterval(watching);
    assert.equal(exitCode, 0, stderr);
    t.diagnostic(`${Math.round(durationMs / 1000)} s; peak of the client ${Math.round(mostMib)} MiB`);
    assert.ok(mostMib > 0 && mostMib < 250, `the client took ${mostMib} MiB`);
  }
  const workerMib = await peakMib(world.host.pid);
  t.diagnostic(`peak of the worker ${Math.round(workerMib)} MiB`);
  assert.ok(workerMib < 400);
  await execa('cmp', [join(source, 'large'), join(back, 'large')]);
});

function* pieces() {
  for (let count = 0; count < 500; count++) yield randomBytes(2 ** 20);
}

test('torpor vm shell follows the size of its terminal, and leaves that as it was', async () => {
  await world.client.create('box');
  // Bash delays a trap whose signal arrives while it draws its prompt. So a program blocks SIGWINCH, and waits for it.
  const waiter = `
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
print("waiting")
signal.sigwait([signal.SIGWINCH])
print(os.get_terminal_size())`;
  await world.client.vm('box').files.write('/tmp/waiter.py', waiter);
  // The driver copies the screen to stderr, which a failure shows.
  const driver = `
import fcntl, os, pty, struct, sys, termios
fd, terminal = pty.openpty()
before = termios.tcgetattr(fd)
pid = os.fork()
if pid == 0:
    os.setsid()
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    for stream in range(3):
        os.dup2(terminal, stream)
    os.execv(sys.argv[1], sys.argv[1:])
def expect(text, seen=b""):
    while text not in seen:
        piece = os.read(fd, 4096)
        os.write(2, piece)
        seen += piece
expect(b"# ")
os.write(fd, b"python3 /tmp/waiter.py; exit 6\\n")
expect(b"waiting")
fcntl.ioctl(fd, termios.TIOCSWINSZ, struct.pack("HHHH", 33, 111, 0, 0))
expect(b"columns=111, lines=33")
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), termios.tcgetattr(fd) == before)`;
  const words = ['-c', driver, process.execPath, MAIN, 'vm', 'shell', 'box'];
  assert.equal(
    (await execa('python3', words, { env: { NATS_URL: world.url }, timeout: 120_000 })).stdout,
    '6 True',
  );
});

test('torpor vm exec passes TERM to a terminal, and says when memory ran out', async () => {
  await world.client.create('box');
  const exec = (...words) =>
    torporIn(world.folder, ['vm', 'exec', 'box', ...words], { env: { NATS_URL: world.url, TERM: 'vt100' } });
  assert.match((await exec('--tty', '--', 'printenv', 'TERM')).stdout, /vt100/);
  const greedy = ['python3', '-c', "x = b'x' * (400 << 20)"];
  const { exitCode, stderr } = await exec('--', ...greedy);
  assert.equal(exitCode, 137);
  assert.match(stderr, /ran out of memory/);
  await assert.rejects(world.client.vm('box').commands.run(greedy), {
    oomKilled: true,
    message: /out of memory/,
  });
});

test('Ctrl-C reaches the command of torpor vm exec, and only detaches from a background process', async () => {
  await world.client.create('box');
  const interrupted = async (words) => {
    const running = torporIn(world.folder, words, { env: { NATS_URL: world.url } });
    let output = '';
    running.stdout.on('data', (data) => (output += data));
    await until('it has begun', () => output.includes('set'));
    running.kill('SIGINT');
    return running;
  };
  const command = ['sh', '-c', 'trap "exit 7" INT; echo set; sleep 600 & wait'];
  assert.equal((await interrupted(['vm', 'exec', 'box', '--', ...command])).exitCode, 7);
  const { commands } = world.client.vm('box');
  await commands.run(command, { background: 'job' });
  assert.match((await interrupted(['process', 'attach', 'box', 'job'])).stderr, /add --from 4/);
  assert.equal((await commands.list())[0].exit, null);
});
