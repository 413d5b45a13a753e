// Both ways in which the QEMU driver finds a guest's written pages, on real VMs.
import assert from 'node:assert/strict';
import { readdir, readFile } from 'node:fs/promises';
import { test } from 'node:test';
import { QemuDriver } from '#dist/hosts/drivers/qemu/driver.js';
import { probeQemu } from '#dist/hosts/drivers/qemu/probe.js';
import { kvmObstacle } from '#dist/hosts/drivers/kvm.js';
import { machinesIn } from '../../../support/folders.js';
import { range } from '../../../support/until.js';
import { useRig } from '../rig.js';

const rig = useRig();
const setup = await probeQemu(undefined, await kvmObstacle());
const FILL = 'head -c 1M /dev/urandom > /tmp/seed; cat $(yes /tmp/seed | head -n 64) > /dev/shm/big';

/** Counts up in each of its pages, round and round, and ends if a page is not as it left it. */
const SCRIBBLER = `
import mmap, os
pages = mmap.mmap(-1, 6000 * 4096)
open("/tmp/ready", "w").close()
count = 0
while not os.path.exists("/tmp/stop"):
    for at in range(0, len(pages), 4096):
        assert pages[at] == count % 256
        pages[at] = (count + 1) % 256
    count += 1
open("/tmp/agreed", "w").close()`;

async function anonymousMib() {
  const [{ pid }] = await machinesIn(rig.top);
  return Number(/^RssAnon:\s+(\d+)/m.exec(await readFile(`/proc/${pid}/status`, 'latin1'))[1]) / 1024;
}

for (const canTrackWrites of new Set([setup.canTrackWrites, false])) {
  const restore = (snapshot) =>
    rig.restore(snapshot, undefined, new QemuDriver({ ...setup, canTrackWrites }));

  test(`pages that are written all through a capture are from one instant, ${canTrackWrites ? 'with' : 'without'} tracking`, async () => {
    const guest = await restore();
    const start = `(python3 -c '${SCRIBBLER}'; touch /tmp/ended) & until [ -e /tmp/ready ]; do sleep 0.1; done`;
    const sum = await rig.sh(guest, `${FILL}; ${start}; md5sum /dev/shm/big`);
    const taken = [];
    for (const round of range(4)) {
      taken.push(await rig.capture(guest));
      await rig.sh(await rig.run(guest), `echo ${round} > /root/round`);
    }
    const check =
      'sleep 0.2; touch /tmp/stop; until [ -e /tmp/ended ]; do sleep 0.1; done; test -e /tmp/agreed';
    for (const each of [guest, ...(await Promise.all(taken.map(restore)))]) {
      assert.equal(await rig.sh(each, `${check}; md5sum /dev/shm/big`), sum);
      await each.kill();
    }
  });
}

test('without tracking, the pages that a capture finds unchanged are not read by the next', async () => {
  const guest = await rig.restore(undefined, undefined, new QemuDriver({ ...setup, canTrackWrites: false }));
  await rig.sh(guest, FILL);
  await rig.capture(guest);
  const before = await anonymousMib();
  await rig.capture(await rig.run(guest));
  assert.ok(before - (await anonymousMib()) > 60, `${before} MiB, and then ${await anonymousMib()}`);
  await guest.kill();
});

test("a running machine's folder keeps no overlay or layer that it has no more use for", async () => {
  const guest = await rig.restore();
  for (const round of range(30)) {
    await rig.sh(guest, `head -c 200k /dev/urandom > /root/${round}`);
    await rig.capture(guest);
    await rig.run(guest);
  }
  const names = await readdir(guest.machine.folder);
  const count = (pattern) => names.filter((name) => pattern.test(name)).length;
  assert.deepEqual([count(/^disk(-\d+)?\.qcow2$/), count(/^snapshot-/)], [1, 1]);
  assert.ok(count(/^disk\.saved[-\d]+$/) <= 9, names.join());
  const [{ pid }] = await machinesIn(rig.top);
  const descriptors = await readdir(`/proc/${pid}/fd`);
  assert.ok(descriptors.length < 60, `${descriptors.length} open files`);
  await guest.kill();
});
