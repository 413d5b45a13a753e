// QEMU's own tools are the judge of the files that we write and read.
import assert from 'node:assert/strict';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { readOverlay, writeIndex, writeOverlay } from '#dist/hosts/drivers/qemu/qcow2.js';
import { folderFor } from '../../../support/folders.js';

const CLUSTER = 65_536;
const DISK_BYTES = 8 * 2 ** 30;
const FAR = 5 * 2 ** 30;

test('what QEMU writes to our overlay is read back, zeroed ranges too', async (t) => {
  const file = join(await folderFor(t), 'overlay.qcow2');
  await writeOverlay(file, DISK_BYTES);
  await execa('qemu-img', ['check', file]);
  const writes = [`write -P 7 ${FAR} 512`, `write -P 9 0 ${2 * CLUSTER}`, `write -z ${CLUSTER} ${CLUSTER}`];
  await execa('qemu-io', [...writes.flatMap((command) => ['-c', command]), file]);
  await execa('qemu-img', ['check', file]);

  const { data, zeros } = await readOverlay(file);
  assert.deepEqual(zeros, [[CLUSTER, CLUSTER]]);
  const handle = await open(file);
  const found = await Promise.all(
    data.map(async ([from, to]) => [to, (await handle.read(Buffer.alloc(1), 0, 1, from)).buffer[0]]),
  );
  await handle.close();
  assert.deepEqual(found, [
    [0, 9],
    [FAR, 7],
  ]);
});

test('our index shows QEMU exactly the extents of a sparse file', async (t) => {
  const cwd = await folderFor(t);
  const extents = [
    [0, CLUSTER],
    [2 ** 29 - CLUSTER, 2 * CLUSTER],
    [FAR, CLUSTER],
  ];
  await execa('truncate', ['-s', String(DISK_BYTES), 'disk'], { cwd });
  await execa(
    'qemu-io',
    [
      '-f',
      'raw',
      ...extents.flatMap(([offset, length]) => ['-c', `write -P 5 ${offset} ${length}`]),
      '-c',
      `write -P 6 ${CLUSTER} ${CLUSTER}`,
      'disk',
    ],
    { cwd },
  );
  await writeIndex(join(cwd, 'index'), DISK_BYTES, extents);

  const image = 'driver=qcow2,file.filename=index,data-file.filename=disk';
  const map = JSON.parse(
    (await execa('qemu-img', ['map', '--output=json', '--image-opts', image], { cwd })).stdout,
  );
  assert.deepEqual(
    map.filter(({ data }) => data).map(({ start, length }) => [start, length]),
    extents,
  );
  await execa(
    'qemu-io',
    [
      '-r',
      '--image-opts',
      '-c',
      `read -P 5 ${FAR} ${CLUSTER}`,
      '-c',
      `read -P 0 ${CLUSTER} ${CLUSTER}`,
      image,
    ],
    { cwd },
  );
});
