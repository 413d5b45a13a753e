// Two hosts on QEMU. One bakes to a rich baseline, and the other's QEMU is made to say that it has no AVX2.
import assert from 'node:assert/strict';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { QEMU } from '#dist/hosts/drivers/qemu/cpu.js';
import { findProgram } from '#dist/hosts/programs/search.js';
import { TestHost } from '../../../../support/test-host.js';
import { AGENT, useWorld } from '../../../../support/world.js';

const world = useWorld();

/** Asks the CPU itself: the kernel's list is from its boot. */
const HAS_AVX2 = `
import ctypes, mmap
code = mmap.mmap(-1, 4096, prot=7)
code.write(bytes.fromhex("53 b807000000 31c9 0fa2 89d8 5b c3"))
print(ctypes.CFUNCTYPE(ctypes.c_uint)(ctypes.addressof(ctypes.c_char.from_buffer(code)))() >> 5 & 1)`;
const hasAvx2 = async (vm) => (await world.sh(vm, `python3 -c '${HAS_AVX2}'`)) === '1';

test('a lesser CPU moves to a richer host as it is; a richer one is refused by a lesser host, and rescued there', async () => {
  await world.fork('modest');
  await world.ask('modest');
  await world.host.stop();

  const rich = await world.addHost((options) => new TestHost({ ...options, cpu: 'Haswell-noTSX' }));
  assert.equal((await world.ask('modest')).count, 2);
  assert.equal(await hasAvx2('modest'), false);
  await world.client.create('grand', { command: AGENT });
  await world.ask('grand', 'append kept');
  assert.equal(await hasAvx2('grand'), true);
  const { snapshots } = await world.sleep('grand');
  const { platform } = JSON.parse(
    await readFile(join(world.store, `manifests/${snapshots.stored}.json`), 'utf8'),
  );
  assert.ok(platform.cpuFeatures.includes('avx2') && /^\d+\.\d+\.\d+$/.test(platform.version));
  await rich.stop();

  const bin = join(world.folder, 'bin');
  const wrapper = `#!/bin/sh
case "$*" in *"-qmp stdio"*) "$REAL" "$@" | sed '4s/"avx2": true/"avx2": false/'; exit;; esac
exec "$REAL" "$@"`.replaceAll('$REAL', await findProgram(QEMU));
  await mkdir(bin);
  await writeFile(join(bin, QEMU), wrapper, { mode: 0o755 });
  await world.addHost((options) => new TestHost(options, ['env', `PATH=${bin}:${process.env.PATH}`]));
  assert.equal((await world.ask('modest')).count, 3);
  assert.equal(
    (await world.client.create('local')).template.version,
    1,
    'each host uses its own default template',
  );
  await assert.rejects(world.client.restore('grand'), { code: 'incompatible', message: /CPU lacks avx2\./ });

  await world.client.restore('grand', { boot: true, wait: '10m' });
  const { count, notes } = await world.ask('grand', 'notes');
  assert.deepEqual([count, notes, await hasAvx2('grand')], [1, ['kept'], false]);
});
