// The QEMU driver on hosts that this machine is not. The real QEMU runs behind a script that notes its arguments and
// emulates where it is asked for KVM. The machines stay paused.
import assert from 'node:assert/strict';
import { mkdir, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { execa } from 'execa';

const top = (await execa('mktemp', ['--directory', '--tmpdir', 'torpor-test-XXXXXX'])).stdout;
const at = (name) => join(top, name);
await writeFile(
  at('qemu-system-x86_64'),
  `#!/bin/sh
echo "$@" > '${top}/arguments'
[ ! -e '${top}/first.sh' ] || . '${top}/first.sh'
for word; do shift; [ "$word" != kvm ] || word=tcg; set -- "$@" "$word"; done
PATH='${process.env.PATH}' exec qemu-system-x86_64 "$@"`,
  { mode: 0o755 },
);
// Torpor reads the path as it loads.
process.env.PATH = `${top}:${process.env.PATH}`;
const { QemuDriver } = await import('#dist/hosts/drivers/qemu/driver.js');
const { probeQemu } = await import('#dist/hosts/drivers/qemu/probe.js');
const { stopBulkThreads } = await import('#dist/hosts/snapshots/extents/bulk.js');
const { createSparse } = await import('#dist/hosts/snapshots/extents/files.js');
const { ensureImage } = await import('#dist/hosts/image/image.js');
const { newToken } = await import('#dist/hosts/worker/machines/guest.js');
const { removeFolder } = await import('../../../support/folders.js');

after(() => stopBulkThreads().then(() => removeFolder(top)));

const SHAPE = { vcpus: 1, memoryMib: 96, diskMib: 1 };
const [withoutKvm, withKvm] = await Promise.all(
  ['this user is not in the group', undefined].map(
    async (obstacle) => new QemuDriver(await probeQemu(undefined, obstacle)),
  ),
);
const { kernel } = await ensureImage(() => {}, new AbortController().signal);
const files = { kernel, measureTscKhz: () => Promise.resolve(1_000_000) };
for (const name of ['system', 'root', 'disk']) await createSparse((files[name] = at(name)), 2 ** 20);
await createSparse((files.initramfs = at('initramfs')), 4096 + 3584);

const lastArguments = () => readFile(at('arguments'), 'utf8');

async function sleep(machine) {
  const folder = at(newToken());
  await mkdir(folder);
  const capture = await machine.capture(folder, undefined, { async beforePause() {} });
  await machine.kill();
  return { model: { shape: SHAPE, platform: machine.platform }, capture };
}

const template = await sleep(await withoutKvm.boot(at(newToken()), SHAPE, files));
const base = { ...files, memory: template.capture.memory.file };
const wake = async (driver, { model, capture }) =>
  (await driver.prepare(at(newToken()), model, base)).load({
    devices: capture.devices,
    memory: [],
    disk: [],
  });

test('on a host that has gained KVM, what was emulated wakes emulated, time after time', async () => {
  let snapshot = template;
  for (const driver of [withKvm, withKvm, withoutKvm]) {
    assert.equal(driver.refusal(snapshot.model.platform), undefined);
    snapshot = await sleep(await wake(driver, snapshot));
    assert.match(await lastArguments(), /-accel tcg/);
  }
  assert.match(withKvm.refusal({ ...template.model.platform, cpuFeatures: ['next'] }), /CPU lacks next/);
});

test('a new machine gets KVM without nesting, and a host that has lost KVM says why it refuses it', async () => {
  const { model } = await sleep(await withKvm.boot(at(newToken()), SHAPE, files));
  assert.match(await lastArguments(), /-accel kvm -cpu \S*,svm=off,vmx=off/);
  assert.equal(withKvm.refusal(model.platform), undefined);
  assert.equal(withoutKvm.refusal(model.platform), 'it needs KVM, and this user is not in the group');
});

test('the initramfs is loaded as whole pages, so that it spares the ACPI tables', async () => {
  const folder = at(newToken());
  const machine = await withoutKvm.boot(folder, SHAPE, files);
  assert.equal((await stat(join(folder, 'initramfs'))).size, 2 * 4096);
  await machine.kill();
});

test('what QEMU refuses and what it prints both reach the caller', async (t) => {
  t.after(() => rm(at('first.sh')));
  // Started without "-incoming defer", it refuses to load a snapshot.
  await writeFile(
    at('first.sh'),
    'echo a warning >&2; for word; do shift; case $word in -incoming|defer) ;; *) set -- "$@" "$word";; esac; done',
  );
  await assert.rejects(wake(withoutKvm, template), {
    code: 'machine_failed',
    message: /QEMU refused "migrate-incoming": '-incoming' was not specified.* It printed: a warning/,
  });

  await writeFile(at('first.sh'), 'set -- "$@" -device no-such-device');
  await assert.rejects(wake(withoutKvm, template), /no-such-device/);
  await assert.rejects(withoutKvm.boot(at(newToken()), SHAPE, files), /no-such-device/);
  await assert.rejects(probeQemu(undefined, 'no KVM'), /no-such-device/);
});
