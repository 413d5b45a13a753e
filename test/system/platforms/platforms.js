// `npm run test:platforms`. It needs root or sudo, and downloads about 500 MB for each machine.
import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { test } from 'node:test';
import { provideNatsRelease } from '../../../scripts/servers.js';
import { makeMachine } from './machine.js';

const BACKPORTED_QEMU = `Package: src:qemu src:seabios
Pin: release n=trixie-backports
Pin-Priority: 900
`;

/** Ubuntu 24.04 has Debian's keyring of 2023, which lacks the keys of Debian 13. */
const WITHOUT_NEWER_KEYS = `
set -e; cd /usr/share/keyrings
cat debian-archive-bullseye-*.gpg debian-archive-bookworm-*.gpg >old
mv old debian-archive-keyring.gpg
rm debian-archive-trixie-* /etc/apt/trusted.gpg.d/debian-archive-trixie-*`;

const LIKE_UBUNTU = `#!/bin/sh -e
sh /home/user/torpor/test/hosts/drivers/ubuntu.sh /usr/local/bin
for profile in /etc/apparmor.d/torpor*; do
  [ ! -f "$profile" ] || /usr/local/bin/apparmor_parser --replace "$profile"
done
`;

/** Runs the README's first command, and gives what `torpor doctor` then finds, by name. */
async function assertDemoWorks(t, machine) {
  const startMs = performance.now();
  const demo = machine.run('cd torpor && npm run demo', { reject: false });
  let [heardMs, longestSilenceMs] = [startMs, 0];
  demo.all.on('data', (text) => {
    longestSilenceMs = Math.max(longestSilenceMs, performance.now() - heardMs);
    heardMs = performance.now();
    if (process.env.TORPOR_DEBUG) process.stderr.write(text);
  });
  const { exitCode, all } = await demo;
  assert.equal(exitCode, 0, all);
  const counts = [...all.matchAll(/is message (\d)/g)].map(([, count]) => Number(count));
  assert.deepEqual(counts, [1, 2, 3, 4, 4, 4]);
  const seconds = (ms) => `${Math.round(ms / 1000)} s`;
  t.diagnostic(
    `It took ${seconds(heardMs - startMs)}, and was silent for at most ${seconds(longestSilenceMs)}.`,
  );

  // As a desktop program would start it: from another folder, and with no profile.
  const { stdout } = await machine.run('cd / && env -i HOME="$HOME" PATH="$PATH" torpor doctor --json');
  const { ok, findings } = JSON.parse(stdout);
  assert.equal(ok, true, stdout);
  return Object.fromEntries(findings.map((finding) => [finding.name, finding]));
}

async function qemuMajorVersion(t, machine) {
  const [line] = (await machine.run('qemu-system-x86_64 --version')).stdout.split('\n');
  t.diagnostic(line);
  return Number(/version (\d+)/.exec(line)[1]);
}

test('Debian 12', async (t) => {
  const machine = await makeMachine(t, 'bookworm');
  assert.equal((await assertDemoWorks(t, machine)).network.status, 'ok');
  assert.equal(await qemuMajorVersion(t, machine), 7);
});

test('Debian 13', async (t) => {
  const machine = await makeMachine(t, 'trixie');
  assert.equal((await assertDemoWorks(t, machine)).network.status, 'ok');
  assert.equal(await qemuMajorVersion(t, machine), 10);
});

test('Debian 13 with the QEMU of its backports', async (t) => {
  const machine = await makeMachine(t, 'trixie');
  await machine.write(
    '/etc/apt/sources.list.d/backports.list',
    'deb http://deb.debian.org/debian trixie-backports main\n',
  );
  await machine.write('/etc/apt/preferences.d/qemu', BACKPORTED_QEMU);
  assert.equal((await assertDemoWorks(t, machine)).network.status, 'ok');
  assert.ok((await qemuMajorVersion(t, machine)) > 10);
});

test("Debian 12 made like Ubuntu 24.04: no user namespaces, an old nats-server and Debian's old keys", async (t) => {
  const machine = await makeMachine(t, 'bookworm');
  await machine.write(
    '/usr/local/bin/nats-server',
    await readFile(await provideNatsRelease('2.10.7')),
    '755',
  );
  await machine.run(WITHOUT_NEWER_KEYS, { user: 'root' });
  await machine.write('/etc/rc.local', LIKE_UBUNTU, '755');

  const denied = await assertDemoWorks(t, machine);
  assert.match(denied.network.detail, /AppArmor denies user namespaces.*doctor --fix/);
  assert.match(denied['nats-server'].detail, /^2\.10\.27, .*\.cache\/torpor\//);

  // The second demo comes after a boot, so the remedy must last.
  await machine.run('TORPOR_ALLOW_USER_NAMESPACES=1 torpor doctor --fix');
  assert.equal((await assertDemoWorks(t, machine)).network.status, 'ok');
});
