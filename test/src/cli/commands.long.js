import assert from 'node:assert/strict';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { startNatsServer } from '#dist/hosts/tools/local/nats-server.js';
import { connect } from 'torpor';
import { torporIn } from '../../support/cli.js';
import { folderFor, machinesIn } from '../../support/folders.js';

test('the demo tells its whole story, and leaves nothing behind', async (t) => {
  const folder = await folderFor(t);
  const { exitCode, stdout, stderr } = await torporIn(folder, ['demo'], { env: { TMPDIR: folder } });
  assert.equal(exitCode, 0, stderr);
  assert.match(stdout, /message 2 .*no VM process is left.*wake up is message 3 /s);
  assert.equal(stdout.match(/I am fork-\d, and this is message 4 /g).length, 3);
  assert.equal(stdout.match(/vm\.restored +fork, generation 1, token [0-9a-f]{32}, [\d.]+ m?s/g).length, 3);
  assert.deepEqual([await readdir(folder), await machinesIn(folder)], [[], []]);
});

test('torpor host waits for its bus, joins it, logs JSON and stops on SIGTERM', async (t) => {
  const folder = await folderFor(t);
  const settings = { folder: join(folder, 'bus'), password: 'password' };
  let server = await startNatsServer({ ...settings, port: undefined });
  await server.stop();
  const host = torporIn(folder, ['host', '--data-dir', join(folder, 'host'), '--driver', 'qemu'], {
    env: { NATS_URL: server.url },
  });
  const logged = (text) =>
    new Promise((resolve) => host.stderr.on('data', (data) => String(data).includes(text) && resolve()));
  t.after(() => host.kill('SIGKILL'));
  await logged('Cannot connect');
  const joined = logged('has joined');
  server = await startNatsServer({ ...settings, port: Number(new URL(server.url).port) });
  t.after(() => server.stop());
  await joined;

  const client = await connect({ url: server.url });
  t.after(() => client.close());
  const types = [];
  for await (const { type } of client.events()) types.push(type);
  assert.deepEqual(types, ['torpor.host.joined']);
  await client.create('guest');
  host.kill('SIGTERM');
  const { exitCode, stderr } = await host;
  assert.equal(exitCode, 0, stderr);
  assert.equal(
    stderr
      .split('\n')
      .map((line) => JSON.parse(line))
      .at(-1).msg,
    'The host has stopped.',
  );
  assert.equal((await client.get('guest')).state, 'hibernated');
});

test('doctor finds this machine ready, and names the package for what a bare one lacks', async (t) => {
  const folder = await folderFor(t);
  const env = { FIRECRACKER_BIN: join(folder, 'absent') };
  const { ok, findings } = JSON.parse((await torporIn(folder, ['doctor', '--json'], { env })).stdout);
  assert.equal(ok, true);
  const details = Object.fromEntries(findings.map(({ name, detail }) => [name, detail]));
  for (const name of ['KVM', 'jailer', 'cgroups', 'reflinks', 'network']) assert.ok(details[name], name);
  assert.match(details.Firecracker, /FIRECRACKER_BIN names no program.*firecracker\/releases/);
  const bare = await torporIn(folder, ['doctor'], { env: { PATH: folder } });
  assert.equal(bare.exitCode, 1);
  assert.match(bare.stdout, /^missing +qemu-system-x86_64 +It runs the VMs\.$/m);
  assert.match(bare.stdout, /"torpor doctor --fix", or: sudo apt-get install .*qemu-system-x86 mmdebstrap/);
  assert.match(
    (await torporIn(folder, ['up'], { env: { PATH: folder } })).stderr,
    /lacks: qemu.*torpor doctor --fix/,
  );
});

test('where Firecracker cannot run, "auto" says why it takes QEMU, and "firecracker" is refused', async (t) => {
  const folder = await folderFor(t);
  const env = { FIRECRACKER_BIN: join(folder, 'absent'), NATS_URL: 'nats://127.0.0.1:1' };
  const script = `const { drivers, reason } = await (await import('#dist/hosts/drivers/choose.js')).chooseDrivers('auto', { folder: process.argv[1] });
    console.log(drivers.map(({ platform }) => platform.driver).join(), reason);`;
  const { stdout } = await execa(process.execPath, ['--input-type=module', '-e', script, folder], {
    cwd: import.meta.dirname,
    env,
  });
  assert.match(stdout, /^qemu Firecracker cannot run here: .*(kvm|vmx|FIRECRACKER_BIN)/);
  const { stderr } = await torporIn(folder, ['host', '--data-dir', folder, '--driver', 'firecracker'], {
    env,
  });
  assert.match(stderr, /Firecracker cannot run here: .*or use --driver qemu/);
});

test('help lists the commands and exit codes, and bad usage exits with 2', async (t) => {
  const folder = await folderFor(t);
  const help = await torporIn(folder, ['--help']);
  assert.equal(help.exitCode, 0);
  assert.match(help.stdout, /demo.*up.*send.*vm.*snapshot.*events.*host.*doctor.*bench.*Exit codes/s);
  const cases = [
    [['vm', 'craete'], 2, /Did you mean create/],
    [['vm', 'create', 'a', '--max-attempts', 'many'], 2, /whole number from 1 to 100/],
    [
      ['host', '--data-dir', folder, '--url', 'nats://127.0.0.1:1', '--lease', '1s'],
      2,
      /--lease.*from 2s to 1h/,
    ],
    [['up', '--driver', 'qemu', '--cpu', 'host'], 2, /"host" is no CPU baseline of QEMU/],
    [['vm', 'ls'], 5, /No bus was found. Start one with "torpor up"/],
  ];
  assert.equal(
    JSON.parse((await torporIn(folder, ['vm', 'show', '--json'])).stdout).error.code,
    'invalid_request',
  );
  for (const [args, code, message] of cases) {
    const { exitCode, stderr } = await torporIn(folder, args);
    assert.equal(exitCode, code, stderr);
    assert.match(stderr, message);
  }
});

test('the client loads no native module', async () => {
  const script =
    "await import('torpor'); console.log(process.report.getReport().sharedObjects.filter((file) => file.endsWith('.node')).length)";
  assert.equal(
    (await execa(process.execPath, ['--input-type=module', '-e', script], { cwd: import.meta.dirname }))
      .stdout,
    '0',
  );
});
