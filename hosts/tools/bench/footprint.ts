// The benchmark of what one more agent costs in stored bytes and in host memory.
import { join } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { MIB } from '../../../schemas/limits.js';
import { markOf } from '../../drivers/vmm-process.js';
import { uplinkMarkOf } from '../../network/uplink.js';
import { DetachedProcess } from '../../programs/detached-process.js';
import { folderBytes, pssBytes } from '../local/inspect.js';
import { BareMachines } from './baseline.js';
import type { Harness, HibernatedVm } from './harness.js';

/** The first fork also loads the pages that all of them share, so only those after it are counted. */
const FURTHER_FORKS = 8;

export function measureFootprint(bench: Harness): Promise<void> {
  const store = join(bench.options.folder, 'store');
  return bench.repeat(1 / 10, async () => {
    const bytesBefore = await folderBytes(store);
    await bench.newAgent('parent');
    const hibernated = await bench.sleep('parent');
    bench.samples.add('storedMib', ((await folderBytes(store)) - bytesBefore) / MIB);
    await measureForks(bench, hibernated);
  });
}

async function measureForks(bench: Harness, hibernated: HibernatedVm): Promise<void> {
  const { client, signal } = bench.options;
  const { name: snapshot } = await client.snapshot('parent', { signal });
  const clones = await BareMachines.during(bench, (bare) =>
    mibForOneMore(async () => {
      await bare.wake(hibernated, 'parent');
      return bare.folders;
    }),
  );
  bench.samples.add('cloneMib', clones);

  const names: string[] = [];
  const tokens: string[] = [];
  const forks = await mibForOneMore(async () => {
    const name = `child-${names.length}`;
    names.push(name);
    await bench.newAgent(name, { snapshot });
    tokens.push((await client.get(name)).generation?.token ?? '');
    return tokens;
  });
  bench.samples.add('forkMib', forks);
  await bench.delete('parent', ...names);
}

/** `add` starts one more machine, and returns the folders of all so far, or their tokens, which name the folders. */
async function mibForOneMore(add: () => Promise<string[]>): Promise<number> {
  let folders = await add();
  const before = await bytesInUse(folders);
  for (let count = 0; count < FURTHER_FORKS; count++) folders = await add();
  return ((await bytesInUse(folders)) - before) / FURTHER_FORKS / MIB;
}

/** The machines' proportional set size plus this process's heap. Turns on V8's `gc()` to collect garbage first. */
async function bytesInUse(folders: string[]): Promise<number> {
  setFlagsFromString('--expose-gc');
  runInNewContext('gc()');
  const { heapUsed } = process.memoryUsage();
  const marks = folders.flatMap((folder) => [markOf(folder), uplinkMarkOf(folder)]);
  return heapUsed + (await pssBytes(await DetachedProcess.findAll(...marks)));
}
