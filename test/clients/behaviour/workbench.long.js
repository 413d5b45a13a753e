// Commands, files, terminals and ports through the tunnel, with each client.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { link, lstat, mkdir, readFile, readlink, symlink, truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { folderFor } from '../../support/folders.js';
import { range, until } from '../../support/until.js';
import { all, current, testClients } from '../support/clients.js';
import { useAgentWorld } from '../support/world.js';

const world = useAgentWorld();

async function start(client) {
  await client.create('box', { checkpoint: 'never' });
  return client.vm('box', { principal: 'tester' });
}

testClients(world, 'commands, background processes and terminals', async (client) => {
  const vm = await start(client);
  const { commands } = vm;
  const heard = [];
  const options = { stdin: 'é\r\n', env: { N: 7 }, cwd: '/tmp', onStdout: (text) => heard.push(text) };
  const { stdout } = await commands.run('cat; echo $N $PWD', options);
  assert.deepEqual([stdout, heard.join('')], ['é\r\n7 /tmp\n', stdout]);
  await assert.rejects(commands.run('echo no >&2; exit 4'), {
    code: 'command_failed',
    exitCode: 4,
    stderr: 'no\n',
    message: 'The command ended with code 4. Its last output:\nno',
  });
  await assert.rejects(commands.run(['sleep', '600'], { timeout: '100ms' }), { timedOut: true });
  await assert.rejects(commands.run(['sleep', '600'], { wait: '500ms' }), { code: 'timeout' });
  await assert.rejects(vm.files.read('x', { user: 'absent' }), {
    code: 'invalid_request',
    message: /no user absent/,
  });
  assert.equal((await commands.run(`echo ok #${'x'.repeat(150_000)}`)).stdout, 'ok\n');
  const id = randomBytes(8).toString('hex');
  assert.equal((await commands.run('echo 1 >>/root/once; echo ran', { id })).stdout, 'ran\n');
  await commands.run('echo 1 >>/root/once; echo ran', { id });
  assert.equal(await vm.files.read('once'), '1\n');
  const sleeper = await commands.start(['sleep', '600']);
  await sleeper.signal('SIGTERM');
  await assert.rejects(sleeper.wait(), { signal: 'SIGTERM', exitCode: 143 });

  await commands.run("printf 'caf\\303'; read x; printf '\\251!'", { background: 'cut' });
  let text = '';
  const first = await commands.connect('cut', { onStdout: (more) => (text += more) });
  await until('the start is heard', () => text === 'caf');
  await first.disconnect();
  const second = await commands.connect('cut', { from: await current(first, 'offset'), stdin: ['\n'] });
  assert.equal((await second.wait()).stdout, 'é!');
  const server = await commands.run(['sleep', '600'], { background: true });
  assert.deepEqual(
    (await commands.list()).map(({ id, exit }) => [id, exit?.exitCode]).sort(),
    [
      ['cut', 0],
      [server.id, undefined],
    ].sort(),
  );
  await commands.signal(server.id, 'SIGCONT');
  assert.equal((await commands.stop(server.id)).exit.signal, 'SIGTERM');
  await assert.rejects(server.wait(), { exitCode: 143 });
  await assert.rejects(commands.kill('absent'), { code: 'not_found' });

  let screen = '';
  const terminal = await vm.pty.create({
    cols: 80,
    rows: 24,
    onData: (data) => (screen += Buffer.from(data).toString()),
  });
  await terminal.resize({ cols: 100, rows: 30 });
  await terminal.sendInput('stty size; exit\n');
  await terminal.wait();
  assert.match(screen, /30 100/);
  assert.equal((await world.events('box', 'tunnel.opened')).at(-1).data.principal, 'tester');
});

testClients(world, 'files are read, written, watched and copied', async (client, { t }) => {
  const { files } = await start(client);
  const [data, odd] = [randomBytes(2_500_000), 'caf\udce8'];
  await files.write('~/d/large', data);
  assert.deepEqual(Buffer.from(await files.read('d/large', { format: 'bytes' })), data);
  assert.deepEqual(Buffer.concat(await all(files.read('d/large', { format: 'stream' }))), data);
  await assert.rejects(files.read('absent', { format: 'stream' }), {
    code: 'not_found',
    message: 'In box: absent: No such file or directory. Check the path.',
  });
  await assert.rejects(files.write('/etc/passwd', '', { user: 'nobody' }), { code: 'forbidden' });
  await files.makeDir('d/sub');
  await files.write('d/a', 'é');
  await files.rename('d/a', `d/sub/${odd}`);
  const listed = await files.list('d', { depth: 2 });
  assert.deepEqual(
    listed.map(({ path, type }) => `${type} ${path}`),
    ['file d/large', 'dir d/sub', `file d/sub/${odd}`],
  );
  const info = await files.getInfo(listed[2].path);
  assert.deepEqual([info.name, info.size, info.mode], [odd, 2, 0o644]);
  assert.ok(Math.abs(new Date(info.modifiedTime) - Date.now()) < 600_000);
  await assert.rejects(files.remove('/.'), { code: 'invalid_request' });
  assert.deepEqual(
    await Promise.all(range(300).map(() => files.exists('d/sub'))),
    range(300).map(() => true),
  );

  const changes = [];
  const watch = await files.watch('d', ({ type, name }) => changes.push(`${type} ${name}`));
  await world.sleep('box');
  await files.remove('d/large');
  await until('the watch has outlived the sleep', () => changes.includes('remove large'));
  await watch.stop();
  await watch.wait();

  const folder = await folderFor(t);
  const at = (path) => join(folder, path);
  await mkdir(at('in/sub'), { recursive: true });
  await writeFile(at('in/sub/run'), data.subarray(0, 100_000), { mode: 0o750 });
  await link(at('in/sub/run'), at('in/twin'));
  await symlink('/nowhere', at('in/link'));
  await writeFile(at('in/sparse'), 'x');
  await truncate(at('in/sparse'), 200 << 20);
  let progress;
  const sizes = { files: 4, bytes: (200 << 20) + 200_000 };
  assert.deepEqual(await files.upload(at('in'), '/srv', { onProgress: (now) => (progress = now) }), {
    path: '/srv/in',
    ...sizes,
  });
  assert.deepEqual(progress, { bytes: sizes.bytes, totalBytes: sizes.bytes });
  assert.deepEqual(await files.download('/srv/in', at('out')), { path: at('out'), ...sizes });
  const [run, sparse] = await Promise.all([lstat(at('out/sub/run')), lstat(at('out/sparse'))]);
  assert.deepEqual(
    [run.mode & 0o777, run.nlink, sparse.size, sparse.blocks < 1000],
    [0o750, 2, 200 << 20, true],
  );
  assert.deepEqual(
    [await readlink(at('out/link')), await readFile(at('out/twin'))],
    ['/nowhere', data.subarray(0, 100_000)],
  );
  await files.download('/proc/version', folder);
  assert.match(await readFile(at('version'), 'utf8'), /^Linux/);
  await assert.rejects(files.download('/srv/in', at('small'), { maxBytes: 1000 }), { code: 'too_large' });
  await assert.rejects(files.upload(at('absent'), '/srv'), { code: 'not_found' });
  await mkdir(at('trap'));
  await symlink(folder, at('trap/sub'));
  await assert.rejects(files.download('/srv/in/.', at('trap')), { code: 'forbidden' });
});

testClients(
  world,
  'a command and a port outlive a hibernation and restarts of the worker and the bus',
  async (client) => {
    const vm = await start(client);
    await vm.files.write('/srv/page', 'hello');
    const failures = [];
    const port = await vm.forward(8000, { onError: ({ message }) => failures.push(message) });
    const get = async () => (await fetch(`http://127.0.0.1:${port.port}/page`)).text();
    await assert.rejects(get());
    await until('the refusal is told', () =>
      failures.some((message) => /Nothing listens on port 8000/.test(message)),
    );
    await vm.commands.run('/run/system/torpor/bin/busybox httpd -f -p 8000 -h /srv', { background: true });
    await until('the server listens', () => get().catch(() => false));
    assert.deepEqual(
      await Promise.all(range(20).map(get)),
      range(20).map(() => 'hello'),
    );
    await assert.rejects(vm.forward(8000, { localPort: port.port }), { code: 'conflict' });

    let text = '';
    const counting = 'i=0; until [ -e /tmp/stop ]; do i=$((i+1)); echo $i; sleep 0.02; done';
    const command = await vm.commands.start(counting, { onStdout: (more) => (text += more) });
    const goesOn = (length = text.length) => until('more output comes', () => text.length > length + 20);
    await goesOn();
    await client.evict('box', { force: true });
    await goesOn();
    await world.host.stop('SIGKILL');
    await world.host.start();
    await goesOn();
    await world.server.stop();
    await until('the client notices', async () => !(await current(client, 'isConnected')));
    await world.startBus();
    await goesOn();
    await vm.files.write('/tmp/stop', '');
    const lines = (await command.wait()).stdout.trim().split('\n').map(Number);
    assert.deepEqual(lines, range(lines.length));
    assert.equal(await get(), 'hello');
    await port.close();
    await assert.rejects(get());

    const doomed = await vm.commands.start('echo up; sleep 600', { onStdout: (more) => (text = more) });
    await until('it runs', () => text === 'up\n');
    await client.close();
    await assert.rejects(doomed.wait(), { code: 'bus_unavailable' });
  },
);
