import assert from 'node:assert/strict';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { bootAndCapture } from '#dist/hosts/worker/templates/boot.js';
import { Guest } from '#dist/hosts/worker/machines/guest.js';
import { PROTOCOL_VERSION } from '#dist/schemas/guest/protocol.js';
import { useRig } from '../rig.js';
import { probeDriver } from '../../../support/template.js';

const rig = useRig();

test('a CPU template hides a feature, the snapshot does not need it, and a host with no template runs it', async () => {
  const cpu = join(rig.top, 'no-movbe.json');
  const modifiers = [{ register: 'ecx', bitmap: `0b0${'x'.repeat(22)}` }];
  await writeFile(
    cpu,
    JSON.stringify({ cpuid_modifiers: [{ leaf: '0x1', subleaf: '0x0', flags: 0, modifiers }] }),
  );
  const folder = rig.newFolder();
  await mkdir(folder);
  const [kernel, initramfs] = ['kernel', 'initramfs'].map((name) => join(rig.template.folder, name));
  const boot = {
    driver: await probeDriver(rig.top, cpu),
    folder: rig.newFolder(),
    shape: { ...rig.model.shape, memoryMib: 256 },
    image: { ...rig.base, kernel, initramfs },
    signal: new AbortController().signal,
  };
  const { description } = await bootAndCapture(boot, folder);
  assert.ok(rig.model.platform.cpuFeatures.includes('movbe'));
  assert.ok(
    !description.platform.cpuFeatures.includes('movbe') && description.platform.cpuFeatures.includes('aes'),
  );
  assert.equal(rig.driver.refusal(description.platform), undefined);

  const [memory, disk, devices] = ['memory', 'disk', 'devices'].map((name) => join(folder, name));
  const whole = { devices, memory: { file: memory, extents: [] }, disk: { file: disk, extents: [] } };
  const empty = await rig.driver.prepare(rig.newFolder(), description, { ...rig.base, memory, disk });
  const guest = await rig.run(new Guest(await empty.load(whole), PROTOCOL_VERSION));
  assert.equal(await rig.sh(guest, 'grep -ow -e movbe -e aes -e vmx -e svm /proc/cpuinfo'), 'aes');
  await guest.kill();
});

test('with no CPU template, a guest sees neither vmx nor svm', async () => {
  const guest = await rig.restore();
  assert.equal(await rig.sh(guest, 'grep -ow -e aes -e vmx -e svm /proc/cpuinfo'), 'aes');
  await guest.kill();
});

test("the other vendor's CPU template is refused before anything boots", async () => {
  const cpu = rig.model.platform.cpuVendor === 'AuthenticAMD' ? 'T2CL' : 'T2A';
  await assert.rejects(probeDriver(rig.top, cpu), { code: 'invalid_request', message: /runs only on/ });
});
