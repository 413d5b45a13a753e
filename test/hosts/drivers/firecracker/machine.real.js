// What only the Firecracker driver does, on the real program.
import assert from 'node:assert/strict';
import { readFile, rm, stat, statfs, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { chooseDrivers } from '#dist/hosts/drivers/choose.js';
import { probeQemu } from '#dist/hosts/drivers/qemu/probe.js';
import { hasReflinks } from '#dist/hosts/snapshots/extents/file-system.js';
import { sync } from '#dist/hosts/snapshots/extents/files.js';
import { useRig } from '../rig.js';
import { machinesIn } from '../../../support/folders.js';

const MIB = 1024 * 1024;
const rig = useRig();
const skip = process.getuid() !== 0 && 'only root uses the jailer';

test('"auto" takes Firecracker, and keeps QEMU for the snapshots that need it', async () => {
  const { drivers, reason } = await chooseDrivers('auto', { folder: rig.top });
  assert.deepEqual(
    drivers.map(({ platform }) => platform.driver),
    ['firecracker', 'qemu'],
  );
  assert.match(reason, /KVM works/);
  assert.equal(drivers[1].platform.accelerator, 'kvm');
  const { platform: emulated } = await probeQemu(undefined, 'this user was not in the group');
  assert.equal(drivers[1].refusal(emulated), undefined);
});

test('clones of a snapshot map one file privately, and their disks share blocks where there are reflinks', async (t) => {
  const parent = await rig.restore();
  const sum = await rig.sh(
    parent,
    'yes | dd of=/root/big bs=1M count=48 iflag=fullblock oflag=direct; tail -c 9 /root/big',
  );
  const captured = await rig.capture(parent);
  await parent.kill();
  const first = await rig.restore(captured);

  const freeMib = async () => {
    await sync(rig.top);
    const { bfree, bsize } = await statfs(rig.top);
    return (bfree * bsize) / MIB;
  };
  const before = await freeMib();
  const second = await rig.restore(captured);
  const [costMib, isShared] = [before - (await freeMib()), await hasReflinks(rig.top)];
  t.diagnostic(
    `A clone with 48 MiB of files took ${costMib.toFixed(1)} MiB, ${isShared ? 'with' : 'without'} reflinks.`,
  );
  assert.ok(costMib < (isShared ? 24 : 100));
  assert.equal(await rig.sh(second, 'tail -c 9 /root/big'), sum);

  const inodes = new Set();
  for (const { pid } of await machinesIn(rig.top)) {
    const lines = (await readFile(`/proc/${pid}/maps`, 'utf8'))
      .split('\n')
      .filter((line) => line.endsWith('/memory'));
    assert.ok(lines.length > 0);
    for (const [, mode, , , inode] of lines.map((line) => line.split(/ +/)))
      inodes.add(`${mode.at(-1)} ${inode}`);
  }
  assert.match([...inodes].join(), /^p \d+$/);
  await Promise.all([first.kill(), second.kill()]);
});

test(
  'each VM has a jail, a uid, limits and a system call filter of its own, which end with it',
  { skip },
  async (t) => {
    const guests = [await rig.restore(), await rig.restore()];
    const groups = [];
    for (const { pid } of await machinesIn(rig.top)) {
      const status = await readFile(`/proc/${pid}/status`, 'utf8');
      const uid = Number(/^Uid:\s+(\d+)/m.exec(status)[1]);
      assert.ok(uid >= 1_900_000_000);
      assert.match(status, /^CapEff:\s+0+$.*^Seccomp:\s+2$/ms);
      assert.equal((await readFile(`/proc/${pid}/cgroup`, 'utf8')).trim(), `0::/torpor/${uid}`);
      await assert.rejects(stat(`/proc/${pid}/root/etc`), { code: 'ENOENT' });
      for (const shared of ['memory', 'root', 'system']) {
        const { uid: owner, mode } = await stat(`/proc/${pid}/root/${shared}`);
        assert.deepEqual([owner, mode & 0o022], [0, 0], `it cannot write to ${shared}`);
      }
      groups.push(`/sys/fs/cgroup/torpor/${uid}`);
    }
    assert.equal(new Set(groups).size, 2);

    const limitsMib = async () =>
      (await Promise.all(groups.map((group) => readFile(join(group, 'memory.max'), 'utf8'))))
        .map((bytes) => bytes / MIB)
        .sort();
    assert.equal(await readFile(join(groups[0], 'cpu.max'), 'utf8'), '150000 100000\n');
    assert.deepEqual(await limitsMib(), [515, 515]);
    const usedMib = async () =>
      (await Promise.all(groups.map((group) => readFile(join(group, 'memory.current'), 'utf8')))).reduce(
        (sum, bytes) => sum + bytes / MIB,
        0,
      );
    const before = await usedMib();
    await guests[0].machine.grow(500);
    await rig.sh(
      guests[0],
      `until awk '/MemTotal/ { exit $2 < 440000 }' /run/system/proc/meminfo; do sleep 0.1; done`,
    );
    t.diagnostic(
      `Growing by 116 MiB took ${((await usedMib()) - before).toFixed(0)} MiB of the host at once.`,
    );
    assert.deepEqual(await limitsMib(), [515, 644]);
    await Promise.all(guests.map((guest) => guest.kill()));
    for (const group of groups) await assert.rejects(stat(group), { code: 'ENOENT' });
  },
);

test("a link that is planted in a jail leads no file of the host's into a snapshot", { skip }, async () => {
  const guest = await rig.restore();
  await rig.sh(guest, 'echo mine > /root/note');
  const [{ pid }] = await machinesIn(rig.top);
  const secret = join(rig.top, 'secret');
  await writeFile(secret, 'of the host');
  for (const name of ['disk', 'devices.out', 'memory.out', 'api.sock', 'v.sock']) {
    await rm(`/proc/${pid}/root/${name}`, { force: true });
    await symlink(secret, `/proc/${pid}/root/${name}`);
  }
  const captured = await rig.capture(guest);
  await guest.kill();
  assert.deepEqual([await readFile(secret, 'utf8'), (await stat(secret)).uid], ['of the host', 0]);
  const clone = await rig.restore(captured);
  assert.equal(await rig.sh(clone, 'dd if=/root/note iflag=direct bs=4k'), 'mine');
  await clone.kill();
});

test('a guest that floods its console fills no more than its allowance', async () => {
  const folder = rig.newFolder();
  const guest = await rig.restore(rig.template, folder);
  // Through the kernel's own log, which does not wait for interrupts.
  await rig.sh(
    guest,
    'echo on > /proc/sys/kernel/printk_devkmsg; for n in $(seq 100); do printf "<0>%0900d\\n" $n > /dev/kmsg; done',
  );
  const { size } = await stat(join(folder, 'vmm.log'));
  assert.ok(size > 60_000 && size < 70_000, `${size} bytes`);
  await guest.kill();
});
