// The benchmark of what one more agent costs in stored bytes and in host memory.
import { join } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { MIB } from '../../../schemas/limits.js';
import { markOf } from '../../drivers/vmm-process.js';
import { uplinkMarkOf } from '../../network/uplink.js';
import { DetachedProcess } from '../../programs/detached-process.js';
import { folderBytes, pssBytes } from '../local/inspect.js';
import type { FloorMachine } from './floors/vmm.js';
import type { Harness } from './harness.js';

/** The first fork also loads the pages that all of them share, so only those after it are counted. */
const FURTHER_FORKS = 8;

export function measureFootprint(bench: Harness): Promise<void> {
  const store = join(bench.options.folder, 'store');
  return bench.repeat(1 / 10, async () => {
    const bytesBefore = await folderBytes(store);
    await bench.newAgent('parent');
    await bench.sleep('parent');
    bench.samples.add('storedMib', ((await folderBytes(store)) - bytesBefore) / MIB);
    await measureForks(bench);
  });
}

async function measureForks(bench: Harness): Promise<void> {
  const { client, signal } = bench.options;
  const { name: snapshot } = await client.snapshot('parent', { signal });
  const floor = await bench.floor(bench.options.agent);
  const bare: FloorMachine[] = [];
  const clones = await floor.during(1, (wake) =>
    mibForOneMore(async () => {
      bare.push(...(await wake()));
      return bare.map(({ process }) => ({ pid: process.pid ?? 0 }));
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
    return DetachedProcess.findAll(...tokens.flatMap((token) => [markOf(token), uplinkMarkOf(token)]));
  });
  bench.samples.add('forkMib', forks);
  await bench.delete('parent', ...names);
}

/** `add` starts one more machine, and returns the processes of all so far. */
async function mibForOneMore(add: () => Promise<{ pid: number }[]>): Promise<number> {
  let processes = await add();
  const before = await bytesInUse(processes);
  for (let count = 0; count < FURTHER_FORKS; count++) processes = await add();
  return ((await bytesInUse(processes)) - before) / FURTHER_FORKS / MIB;
}

/** The machines' proportional set size plus this process's heap. Turns on V8's `gc()` to collect garbage first. */
async function bytesInUse(processes: { pid: number }[]): Promise<number> {
  setFlagsFromString('--expose-gc');
  runInNewContext('gc()');
  const { heapUsed } = process.memoryUsage();
  return heapUsed + (await pssBytes(processes));
}
