// The benchmarks of what a VM's size costs when little has changed: sleeps, wakes, forks and stored bytes.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { MIB } from '../../../schemas/limits.js';
import type { CreateOptions } from '../../../src/client/client.js';
import { folderBytes } from '../local/inspect.js';
import type { Harness } from './harness.js';

type Size = 'small' | 'large' | 'full' | 'huge';

const HUGE_MIB = 5120;
const STORED_POLL_MS = 2;

/** The seed's odd length makes every chunk differ from the others, and is far quicker than new random bytes. */
function fill(mib: number, file: string): string {
  const seed = `head -c ${2 * MIB + 1} /dev/urandom > /tmp/seed`;
  return `${seed}; cat $(yes /tmp/seed | head -n ${Math.ceil(mib / 2) - 1}) > ${file}; sync`;
}

const FILLINGS: Record<Size, string> = {
  small: fill(5, '/data/filling'),
  large: fill(500, '/data/filling'),
  full: `${fill(500, '/dev/shm/filling')}; rm /tmp/seed`,
  huge: fill(HUGE_MIB, '/data/filling'),
};

export async function measureSizes(bench: Harness): Promise<void> {
  await newSized(bench, 'small');
  await newSized(bench, 'large');
  await newSized(bench, 'full', { memoryMib: 1024 });
  await bench.repeat(1 / 2, async () => {
    for (const size of ['small', 'large', 'full'] as const) {
      await timeWakeAndSleep(bench, size, size);
      if (size === 'large') await timeFork(bench);
    }
  });
  await bench.repeat(1 / 6, () => measureStored(bench));
  await bench.delete('small', 'large', 'full');
}

/** It has a part of its own, as it needs a template with a larger disk, and three times its size on the host. */
export async function measureHugeDisk(bench: Harness): Promise<void> {
  const { client, signal } = bench.options;
  await bench.inFolder(async (folder) => {
    const file = join(folder, 'torpor.json');
    await writeFile(file, JSON.stringify({ name: 'roomy', diskMib: 2 * HUGE_MIB }));
    await client.buildTemplate(file, { signal });
  });
  for (const size of ['small', 'huge'] as const) await newSized(bench, size, { template: 'roomy' });
  await bench.repeat(1 / 2, async () => {
    await timeWakeAndSleep(bench, 'small', 'besideHuge');
    await timeWakeAndSleep(bench, 'huge', 'huge');
  });
  await bench.delete('small', 'huge');
}

/** Leaves the VM asleep. It has slept twice, so its last snapshot changed little. */
async function newSized(bench: Harness, size: Size, options: CreateOptions = {}): Promise<void> {
  await bench.newAgent(size, { command: bench.command, ...options });
  await bench.sh(size, FILLINGS[size]);
  await bench.sleep(size);
  await bench.send(size);
  await bench.sleep(size);
}

async function timeWakeAndSleep(bench: Harness, name: Size, measure: Size | 'besideHuge'): Promise<void> {
  const { client, signal } = bench.options;
  await bench.rest();
  await bench.sample(`${measure}WakeMs`, () => bench.send(name));
  await bench.rest();
  await bench.sample(`${measure}SleepMs`, async () => {
    await client.evict(name, { signal });
    while ((await bench.bus.vms.get(name))?.value.owner)
      await setTimeout(STORED_POLL_MS, undefined, { signal });
  });
}

/** The parent is awake, so the time includes its capture. */
async function timeFork(bench: Harness): Promise<void> {
  await bench.send('large');
  await bench.rest();
  await bench.sample('largeForkMs', () => bench.forkAndAsk('large', ['large-fork']));
  await bench.delete('large-fork');
  await bench.sleep('large');
}

async function measureStored(bench: Harness): Promise<void> {
  const { client, folder, signal } = bench.options;
  await bench.sh('large', 'head -c 1M /dev/urandom >> /data/changed');
  const before = await folderBytes(join(folder, 'store'));
  const { name } = await client.snapshot('large', { signal });
  bench.samples.add('changeStoredMib', ((await folderBytes(join(folder, 'store'))) - before) / MIB);
  await client.deleteSnapshot(name, { signal });
}
