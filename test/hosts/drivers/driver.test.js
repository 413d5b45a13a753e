// What every driver must do, on real VMs. It runs on the driver that the other tests use.
import assert from 'node:assert/strict';
import { open, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { layersOf, verify } from '#dist/hosts/snapshots/cache/local.js';
import { machineMemoryMib } from '#dist/hosts/worker/templates/boot.js';
import { Guest } from '#dist/hosts/worker/machines/guest.js';
import { savedStateOf } from '#dist/hosts/worker/machines/restorable.js';
import { PROTOCOL_VERSION } from '#dist/schemas/guest/protocol.js';
import { machinesIn } from '../../support/folders.js';
import { addedBytes, useRig } from './rig.js';

const MIB = 1024 * 1024;
const rig = useRig();

test('a capture has only what changed, and captures of captures have it all', async () => {
  let guest = await rig.restore();
  const sums = [];
  for (const round of [1, 2, 3]) {
    // Straight to the disk and back, so that the guest's own cache cannot cover for a wrong block.
    await rig.sh(
      guest,
      `dd if=/dev/urandom of=/root/${round} bs=64k count=4 oflag=direct; echo ${round} >> /dev/shm/rounds`,
    );
    if (round === 3)
      await rig.sh(guest, 'dd if=/dev/zero of=/root/1 bs=64k count=1 conv=notrunc oflag=direct');
    const readAll =
      'for file in /root/[0-9]; do dd if=$file bs=64k iflag=direct; done | md5sum; cat /dev/shm/rounds';
    sums.push(await rig.sh(guest, readAll));
    const captured = await rig.capture(guest);
    await guest.kill();
    assert.ok(addedBytes(captured, 'memory') < 32 * MIB && addedBytes(captured, 'disk') < 4 * MIB);
    guest = await rig.restore(captured);
    assert.equal(await rig.sh(guest, readAll), sums.at(-1));
  }
  assert.equal(new Set(sums).size, 3);
  await guest.kill();
  await verify(rig.template);
});

test('memory and disk come from one instant, and the machine runs on after a capture', async () => {
  const guest = await rig.restore();
  // It checks before each write that the disk has what its memory says it wrote last.
  const writer = `
import mmap, os
disk, block, count = os.open("/root/f", os.O_RDWR | os.O_CREAT | os.O_DIRECT), mmap.mmap(-1, 4096), 0
os.pwrite(disk, block, 0)
open("/tmp/ready", "w").close()
while not os.path.exists("/tmp/stop"):
    os.preadv(disk, [block], 0)
    assert int.from_bytes(block[:8]) == count
    count += 1
    block[:8] = count.to_bytes(8)
    os.pwrite(disk, block, 0)
open("/tmp/agreed", "w").close()`;
  await rig.sh(
    guest,
    `(python3 -c '${writer}'; touch /tmp/ended) & until [ -e /tmp/ready ]; do sleep 0.1; done`,
  );
  const captured = await rig.capture(guest);
  await rig.run(guest);
  for (const each of [guest, await rig.restore(captured)]) {
    await rig.sh(
      each,
      'sleep 0.2; touch /tmp/stop; until [ -e /tmp/ended ]; do sleep 0.1; done; test -e /tmp/agreed',
    );
    await each.kill();
  }
});

test('what a machine writes while its capture is finished is not in it', async () => {
  const guest = await rig.restore();
  const overwrite = (text) =>
    `for f in /dev/shm/f /root/f; do yes ${text} | head -c 1M | dd of=$f conv=notrunc,fsync; done`;
  await rig.sh(guest, overwrite('old'));
  const captured = await rig.capture(guest, {
    afterPause: async () => rig.sh(await rig.run(guest), overwrite('new')),
  });
  const read = 'echo 3 > /proc/sys/vm/drop_caches; cat /dev/shm/f /root/f | md5sum';
  for (const [each, text] of [
    [guest, 'new'],
    [await rig.restore(captured), 'old'],
  ]) {
    assert.equal(await rig.sh(each, read), await rig.sh(each, `yes ${text} | head -c 2M | md5sum`));
    await each.kill();
  }
});

test('a machine outlives a process that dies in the middle of a write to it, and can be adopted and captured', async () => {
  const folder = rig.newFolder();
  const script = `
    const [module, top, capture, ...args] = JSON.parse(process.argv[1]);
    const driver = await (await import(module)).probeDriver(top);
    const machine = await (await driver.prepare(...args)).load(capture);
    await machine.resume();
    const startOfLongEnvelope = Buffer.from('03000002' + '11'.repeat(100), 'hex');
    (await machine.connect()).write(startOfLongEnvelope, () => process.kill(process.pid, 'SIGKILL'));`;
  const module = import.meta.resolve('../../support/template.js');
  const args = JSON.stringify([module, rig.top, savedStateOf(rig.template), folder, rig.model, rig.base]);
  assert.equal(
    (await execa(process.execPath, ['--input-type=module', '-e', script, args], { reject: false })).signal,
    'SIGKILL',
  );

  const adopted = new Guest(await rig.driver.adopt(folder), PROTOCOL_VERSION);
  await adopted.adopt({ keepExecs: [], keepTunnels: [] });
  await adopted.thaw({ agent: null, env: {}, memoryMib: 256 });
  await rig.sh(adopted, 'echo adopted > /dev/shm/note');
  const captured = await rig.capture(adopted);
  await adopted.kill();
  assert.equal(await rig.driver.adopt(folder), undefined);
  const guest = await rig.restore(captured);
  assert.equal(await rig.sh(guest, 'cat /dev/shm/note'), 'adopted');
  await guest.kill();
});

test('a load that fails says why and leaves nothing, and a machine that ends says so', async () => {
  await writeFile(join(rig.root, 'devices'), 'not device state');
  await assert.rejects(rig.restore({ ...rig.template, folder: rig.root }), {
    code: /^(machine_failed|incompatible)$/,
    message: /could not restore the VM: .*(Not a migration stream|Load snapshot error)/,
  });
  assert.deepEqual(await machinesIn(rig.top), []);

  const guest = await rig.restore();
  await assert.rejects(rig.sh(guest, 'echo b > /proc/sysrq-trigger'), { code: 'machine_failed' });
  assert.equal(await guest.machine.exited, 'its guest rebooted');
  await guest.kill();
  assert.deepEqual(await machinesIn(rig.top), []);
});

test('each of several captures of one machine is whole, also after one that failed, and with pages that became zeros', async () => {
  const guest = await rig.restore();
  const readAll = 'md5sum /dev/shm/*';
  const taken = [];
  const change = async (script) => {
    const sums = await rig.sh(guest, `${script}; ${readAll}`);
    taken.push([await rig.capture(guest), sums]);
    await rig.run(guest);
  };
  await change('head -c 1M /dev/urandom > /dev/shm/kept; head -c 1M /dev/urandom > /dev/shm/wiped');
  await change('dd if=/dev/zero of=/dev/shm/wiped bs=64k count=8 conv=notrunc');

  await rig.sh(guest, 'head -c 1M /dev/urandom > /dev/shm/before-the-failure');
  await assert.rejects(
    rig.capture(guest, { meddle: (folder) => rm(folder, { recursive: true, maxRetries: 5 }) }),
  );
  await rig.run(guest);
  await change('echo more > /dev/shm/after-the-failure');
  await change('echo last >> /dev/shm/kept');
  await guest.kill();

  for (const [captured, sums] of taken) {
    assert.ok(addedBytes(captured, 'memory') < 48 * MIB);
    const clone = await rig.restore(captured);
    assert.equal(await rig.sh(clone, readAll), sums);
    await clone.kill();
  }
});

test('a capture adds only what changed since the one before, and freed memory and deleted files leave it', async () => {
  const guest = await rig.restore();
  const fill =
    'head -c 1M /dev/urandom > /tmp/seed; for f in /dev/shm/big /root/big; do cat $(yes /tmp/seed | head -n 40) > $f; done';
  await rig.sh(guest, fill);
  const first = await rig.capture(guest);
  await rig.sh(await rig.run(guest), 'head -c 1M /dev/urandom > /root/small');
  const second = await rig.capture(guest);
  const mibOf = (...args) => addedBytes(...args) / MIB;
  assert.ok(mibOf(second, 'memory') > 40 && mibOf(second, 'disk') > 40);
  assert.ok(mibOf(second, 'memory', first) < 12, `${mibOf(second, 'memory', first)} MiB of memory`);
  assert.ok(mibOf(second, 'disk', first) < 3, `${mibOf(second, 'disk', first)} MiB of disk`);

  const sum = await rig.sh(await rig.run(guest), 'rm /dev/shm/big /root/big; md5sum /root/small');
  const canDiscard = (await rig.sh(guest, 'cat /sys/block/vdc/queue/discard_max_bytes')) !== '0';
  assert.ok(canDiscard || rig.model.platform.driver === 'firecracker');
  const third = await rig.capture(guest);
  await guest.kill();
  assert.ok(mibOf(third, 'memory') < 30, `${mibOf(third, 'memory')} MiB of memory`);
  assert.equal(mibOf(third, 'disk') < 5, canDiscard, `${mibOf(third, 'disk')} MiB of disk`);
  const clone = await rig.restore(third);
  assert.equal(await rig.sh(clone, 'echo 3 > /proc/sys/vm/drop_caches; md5sum /root/small'), sum);
  await clone.kill();
});

test('a capture that was not kept, or whose baseline is gone, takes nothing from the next', async () => {
  const guest = await rig.restore(await rig.captureOnce('echo loaded | tee /dev/shm/0 > /root/0'));
  const read = 'echo 3 > /proc/sys/vm/drop_caches; cat /dev/shm/[0-9] /root/[0-9]';
  const write = (name) => `echo ${name} | tee /dev/shm/${name} > /root/${name}`;
  const check = async (name, options = undefined) => {
    const expected = await rig.sh(guest, `${write(name)}; ${read}`);
    const clone = await rig.restore(await rig.capture(guest, options));
    assert.equal(await rig.sh(clone, read), expected);
    await Promise.all([clone.kill(), rig.run(guest)]);
  };
  await check(1);
  await check(2, { isKept: false });
  await check(3);
  for (const name of await readdir(guest.machine.folder))
    if (name.startsWith('snapshot-')) await rm(join(guest.machine.folder, name), { recursive: true });
  await check(4);
  await check(5);
  await guest.kill();
});

test('a long run of captures that are not kept piles up no files, and loses no write', async () => {
  const guest = await rig.restore();
  const counts = [];
  for (let round = 0; round < 10; round++) {
    await rig.sh(guest, `echo ${round} >> /root/rounds`);
    await rig.capture(guest, { isKept: false });
    await rig.run(guest);
    counts.push((await readdir(guest.machine.folder)).length);
  }
  assert.equal(counts.at(-1), counts.at(-2));
  for (const last of ['kept', 'next']) {
    const expected = await rig.sh(guest, `echo ${last} >> /root/rounds; cat /root/rounds`);
    const clone = await rig.restore(await rig.capture(guest));
    assert.equal(await rig.sh(clone, 'echo 3 > /proc/sys/vm/drop_caches; cat /root/rounds'), expected);
    await Promise.all([clone.kill(), rig.run(guest)]);
  }
  await guest.kill();
});

test('damage to a layer reaches no later capture: it is captured anew, or the guest that runs on it is given up', async () => {
  const guest = await rig.restore();
  const damage = async (snapshot, part) => {
    const [{ file, moves }] = layersOf(snapshot, part);
    const handle = await open(file, 'r+');
    await handle.write('damage', moves[0][0]).finally(() => handle.close());
  };
  const sum = await rig.sh(guest, 'head -c 2M /dev/urandom | tee /root/f > /dev/shm/f; md5sum /dev/shm/f');
  await damage(await rig.capture(guest), 'memory');
  const mended = await rig.capture(await rig.run(guest));
  await verify(mended);
  const clone = await rig.restore(mended);
  assert.equal(await rig.sh(clone, 'md5sum /dev/shm/f'), sum);

  await damage(mended, 'disk');
  // Firecracker's guest runs on a copy of the layers.
  if (rig.model.platform.driver === 'firecracker') await verify(await rig.capture(clone));
  else await assert.rejects(rig.capture(clone), { code: 'machine_failed', message: /runs on was damaged/ });
  await Promise.all([guest.kill(), clone.kill()]);
});

test('memory grows without a reboot, and what is in it survives a capture', async () => {
  const guest = await rig.restore();
  await guest.machine.grow(machineMemoryMib(512));
  await rig.run(guest, 512);
  // More than the machine was booted with. Only a few pages are not zeros, which keeps the capture small.
  const files = '/mnt/a /mnt/b /mnt/c';
  const fill = `busybox mount -t tmpfs -o size=450M tmpfs /mnt; for f in ${files}; do fallocate -l 140M $f; head -c 4k /dev/urandom | dd of=$f bs=1M seek=139 conv=notrunc; done`;
  const read = `tail -c 1M ${files} | md5sum`;
  const sum = await rig.sh(guest, `${fill}; ${read}`);
  const captured = await rig.capture(guest);
  await guest.kill();

  const restored = await rig.restore(captured);
  await restored.machine.grow(machineMemoryMib(1024));
  await rig.run(restored, 1024);
  assert.equal(await rig.sh(restored, read), sum);
  assert.ok(
    Number(await rig.sh(restored, "awk '/MemTotal/ { print $2 }' /run/system/proc/meminfo")) > 1024 * 1024,
  );
  await restored.kill();
});

test("a guest's kernel does without the cmpxchg16b of an emulator that gets it wrong, and its programs keep x86-64-v2", async () => {
  const { accelerator, version } = rig.model.platform;
  const isFaulty = accelerator === 'tcg' && version.startsWith('7.');
  // KVM offers only what its own kernel uses, and the emulated KVM host's does without it.
  const isOffered = accelerator === 'tcg' || /\bcx16\b/.test(await readFile('/proc/cpuinfo', 'utf8'));
  const guest = await rig.restore();
  assert.equal(/\bcx16\b/.test(await rig.sh(guest, 'cat /proc/cpuinfo')), isOffered && !isFaulty);
  const levels = await rig.sh(guest, '/lib64/ld-linux-x86-64.so.2 --help');
  assert.equal(levels.includes('x86-64-v2 (supported'), isOffered);
  await guest.kill();
});

test('a snapshot that needs more than this host has is refused by name, and one that needs less is not', () => {
  const {
    driver,
    model: { platform },
  } = rig;
  assert.ok(platform.cpuFeatures.includes('aes'));
  assert.equal(driver.refusal(platform), undefined);
  assert.equal(driver.refusal({ ...platform, cpuFeatures: ['aes'] }), undefined);
  assert.equal(
    driver.refusal({ ...platform, cpuFeatures: ['aes', 'next', 'later'] }),
    "this host's CPU lacks next, later",
  );
  assert.match(driver.refusal({ ...platform, driver: 'other' }), /needs the driver other/);
  assert.match(
    driver.refusal({ ...platform, cpuVendor: 'CentaurHauls' }),
    /needs the CPU vendor CentaurHauls/,
  );
  assert.match(driver.refusal({ ...platform, version: '100.1.0' }), /100\.1/);
});
