import assert from 'node:assert/strict';
import { cp, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { cached, digestOf } from '#dist/hosts/image/cache.js';
import { folderFor } from '../../support/folders.js';
import { useWorld } from '../../support/world.js';
import { writeFiles } from '../worker/templates/images.js';
import { assertFresh, drawInClones } from './clones.js';

const DOWNLOAD = [
  ...['--only-binary=:all:', '--python-version=3.13'],
  ...['--platform=manylinux_2_28_x86_64', '--platform=manylinux2014_x86_64', 'numpy', 'cryptography'],
];

const world = useWorld({ agent: false });

test("VMs from a template share nothing from NumPy or from a wheel's own OpenSSL, in a virtual environment", async (t) => {
  const wheels = await cached('test-wheels', digestOf(DOWNLOAD), (folder) =>
    execa('python3', ['-m', 'pip', 'download', '--dest', folder, ...DOWNLOAD]),
  );
  const folder = await writeFiles(await folderFor(t), {
    'app/agent.py': await readFile(new URL('../../fixtures/draw-wheels.py', import.meta.url)),
    'torpor.yaml': JSON.stringify({
      name: 'wheels',
      files: { app: '/app' },
      setup: `python3 -m venv --without-pip /venv
        for wheel in /app/*.whl; do python3 -m zipfile -e $wheel /venv/lib/python3*/site-packages; done`,
      command: ['/venv/bin/python', '/app/agent.py'],
      ready: { timeout: '15m' },
    }),
  });
  await cp(wheels, join(folder, 'app'), { recursive: true });
  await world.client.buildTemplate(folder);
  assertFresh(await drawInClones(world, { template: 'wheels' }, 4, (vm) => world.ask(vm)), 'the template');

  await world.ask('seeded', 'seed', { template: 'wheels' });
  await world.client.snapshot('seeded', { name: 'seeded' });
  const { fresh } = await world.ask('seeded');
  for (const drawn of await drawInClones(world, { snapshot: 'seeded' }, 2, (vm) => world.ask(vm))) {
    assert.deepEqual([drawn.fresh.normal, drawn.fresh.imported], [fresh.normal, fresh.imported]);
    assert.notEqual(drawn.fresh.own, fresh.own);
  }
});
