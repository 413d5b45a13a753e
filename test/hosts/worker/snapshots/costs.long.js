// What a VM's size costs its host once little changes, counted in the bytes that the worker reads.
import assert from 'node:assert/strict';
import { readdir, readFile } from 'node:fs/promises';
import { test } from 'node:test';
import { MIB } from '#dist/schemas/limits.js';
import { useWorld } from '../../../support/world.js';

const world = useWorld();
const FILLING_MIB = 200;

/** A process's count includes those of the children that it has reaped, which the threads' own counts do not. */
async function mibReadDuring(work) {
  const folder = `/proc/${world.host.pid}/task`;
  const readAll = async () => {
    const texts = await Promise.all(
      (await readdir(folder)).map((id) => readFile(`${folder}/${id}/io`, 'utf8')),
    );
    return texts.reduce((sum, text) => sum + Number(/rchar: (\d+)/.exec(text)[1]), 0);
  };
  const before = await readAll();
  await work();
  return ((await readAll()) - before) / MIB;
}

test('a wake reads none of a large VM, and its fork reads only what has changed', async () => {
  await world.fork('large', { checkpoint: 'never' });
  await world.sh('large', `head -c ${FILLING_MIB}M /dev/urandom > /data/filling`);
  const firstMib = await mibReadDuring(() => world.sleep('large'));
  assert.ok(firstMib > FILLING_MIB, `the count sees the first capture: ${firstMib} MiB`);

  const wakeMib = await mibReadDuring(() => world.ask('large'));
  assert.ok(wakeMib < 4, `the wake read ${wakeMib} MiB`);
  const forkMib = await mibReadDuring(async () => {
    await world.client.vm('large').fork({ names: ['copy'] });
    await world.ask('copy');
  });
  assert.ok(forkMib < FILLING_MIB / 2, `the fork read ${forkMib} MiB`);
  assert.equal(
    await world.sh('copy', 'md5sum /data/filling'),
    await world.sh('large', 'md5sum /data/filling'),
  );
});
