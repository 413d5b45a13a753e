// What every driver must do, on real VMs.
import assert from 'node:assert/strict';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import { execa } from 'execa';
import { stopBulkThreads } from '#dist/hosts/extents/bulk.js';
import { totalBytes } from '#dist/hosts/extents/extents.js';
import { verify } from '#dist/hosts/snapshots/local.js';
import { Guest, newToken } from '#dist/hosts/worker/guest.js';
import { machinesIn, makeFolder, removeFolder } from '../support/folders.js';
import { placeTemplate } from '../support/template.js';

const MIB = 1024 * 1024;

/** `module` and `name` say where the driver is exported, so that another process can load it too. */
export function driverSuite({ module, name }) {
  let driver, top, root, template, base, pristine;

  before(async () => {
    driver = await (await import(module))[name].probe();
    top = await makeFolder();
    // Longer than a socket's path may be, and with characters that QEMU's options give a meaning.
    root = join(top, `a, b=c: ${'x'.repeat(110)}`);
    template = await placeTemplate(join(root, 'cache'));
    const file = (part) => join(template.folder, part);
    base = { memory: file('memory'), disk: file('disk'), system: file('system') };
    pristine = {
      devices: file('devices'),
      memory: { file: base.memory, extents: [] },
      disk: { file: base.disk, extents: [] },
    };
  });
  after(async () => {
    await stopBulkThreads();
    await removeFolder(top);
  });

  async function run(machine) {
    const guest = new Guest(machine);
    await guest.resume();
    await guest.thaw({ agent: null, env: {}, memoryMib: 256 });
    return guest;
  }

  const restore = async (capture) =>
    run(await driver.restore(join(root, newToken()), template.manifest.shape, base, capture));

  async function sh({ link }, script) {
    const spec = { command: ['sh', '-ec', script], env: {}, stdin: '', live: false, timeoutMs: 60_000 };
    const { exitCode, stdout, stderr } = await link.request('exec', { key: newToken(), spec });
    assert.equal(exitCode, 0, atob(stderr));
    return atob(stdout).trim();
  }

  async function capture(guest) {
    const folder = join(root, newToken());
    await mkdir(folder);
    return guest.machine.capture(folder, () => guest.link.freeze());
  }

  test('a capture has only what changed, and captures of captures have it all', async () => {
    let guest = await restore(pristine);
    const sums = [];
    for (const round of [1, 2, 3]) {
      // Straight to the disk and back, so that the guest's own cache cannot cover for a wrong block.
      await sh(
        guest,
        `dd if=/dev/urandom of=/root/${round} bs=64k count=4 oflag=direct; echo ${round} >> /dev/shm/rounds`,
      );
      if (round === 3) await sh(guest, 'dd if=/dev/zero of=/root/1 bs=64k count=1 conv=notrunc oflag=direct');
      const readAll =
        'for file in /root/[0-9]; do dd if=$file bs=64k iflag=direct; done | md5sum; cat /dev/shm/rounds';
      sums.push(await sh(guest, readAll));
      const captured = await capture(guest);
      await guest.kill();
      assert.ok(
        totalBytes(captured.memory.extents) < 32 * MIB && totalBytes(captured.disk.extents) < 4 * MIB,
      );
      guest = await restore(captured);
      assert.equal(await sh(guest, readAll), sums.at(-1));
    }
    assert.equal(new Set(sums).size, 3);
    await guest.kill();
    await verify(template);
  });

  test('memory and disk come from one instant, and the machine runs on after a capture', async () => {
    const guest = await restore(pristine);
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
    await sh(
      guest,
      `(python3 -c '${writer}'; touch /tmp/ended) & until [ -e /tmp/ready ]; do sleep 0.1; done`,
    );
    const captured = await capture(guest);
    await guest.resume();
    await guest.thaw({ agent: null, env: {}, memoryMib: 256 });
    for (const each of [guest, await restore(captured)]) {
      await sh(
        each,
        'sleep 0.2; touch /tmp/stop; until [ -e /tmp/ended ]; do sleep 0.1; done; test -e /tmp/agreed',
      );
      await each.kill();
    }
  });

  test('a machine outlives the process that started it, and can be adopted and captured', async () => {
    const folder = join(root, newToken());
    const script = `
      const [module, name, ...args] = JSON.parse(process.argv[1]);
      await (await (await import(module))[name].probe()).restore(...args);
      process.kill(process.pid, 'SIGKILL');`;
    const args = JSON.stringify([module, name, folder, template.manifest.shape, base, pristine]);
    assert.equal(
      (await execa(process.execPath, ['--input-type=module', '-e', script, args], { reject: false })).signal,
      'SIGKILL',
    );

    const adopted = await run(await driver.adopt(folder));
    await sh(adopted, 'echo adopted > /dev/shm/note');
    const captured = await capture(adopted);
    await adopted.kill();
    assert.equal(await driver.adopt(folder), undefined);
    const guest = await restore(captured);
    assert.equal(await sh(guest, 'cat /dev/shm/note'), 'adopted');
    await guest.kill();
  });

  test('a load that fails says why and leaves nothing, and a machine that ends says so', async () => {
    const devices = join(root, 'garbage');
    await writeFile(devices, 'not device state');
    await assert.rejects(restore({ ...pristine, devices }), {
      code: 'machine_failed',
      message: /could not restore the VM: ./,
    });
    assert.deepEqual(await machinesIn(top), []);

    const guest = await restore(pristine);
    await assert.rejects(sh(guest, 'echo b > /proc/sysrq-trigger'), { code: 'machine_failed' });
    assert.match(await guest.machine.exited, /ended/);
    await guest.kill();
    assert.deepEqual(await machinesIn(top), []);
  });

  test('a snapshot that needs more than this host has is refused by name', () => {
    const { platform } = driver;
    assert.equal(driver.refusal(platform), undefined);
    assert.match(driver.refusal({ ...platform, driver: 'other' }), /needs the driver other/);
    assert.match(driver.refusal({ ...platform, cpu: 'richer' }), /needs the cpu richer/);
    assert.match(driver.refusal({ ...platform, version: '100.1.0' }), /100\.1/);
  });
}
