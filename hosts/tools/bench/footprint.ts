// What one more agent costs.
import { join } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { MIB } from '../../../schemas/limits.js';
import { MarkedProcess } from '../../drivers/marked-process.js';
import { uplinkMarkOf } from '../../network/uplink.js';
import { markOf } from '../../drivers/vmm-process.js';
import { folderBytes, pssBytes } from '../local/inspect.js';
import { Bare } from './floor.js';
import type { Rig, Sleeper } from './rig.js';

/** The first pays for what all share, and is not counted. */
const FURTHER_FORKS = 8;

export function measureFootprint(rig: Rig): Promise<void> {
  const store = join(rig.setting.folder, 'store');
  return rig.repeat(1 / 10, async () => {
    const bytesBefore = await folderBytes(store);
    await rig.newAgent('parent');
    const sleeper = await rig.sleep('parent');
    rig.samples.add('storedMib', ((await folderBytes(store)) - bytesBefore) / MIB);
    await measureForks(rig, sleeper);
  });
}

async function measureForks(rig: Rig, sleeper: Sleeper): Promise<void> {
  const { client, signal } = rig.setting;
  const { name: snapshot } = await client.snapshot('parent', { signal });
  const clones = await Bare.during(rig, (bare) =>
    mibForOneMore(async () => {
      await bare.wake(sleeper, 'parent');
      return bare.folders;
    }),
  );
  rig.samples.add('cloneMib', clones);

  const [names, tokens]: [string[], string[]] = [[], []];
  const forks = await mibForOneMore(async () => {
    const name = `child-${names.length}`;
    names.push(name);
    await rig.newAgent(name, { snapshot });
    tokens.push((await client.get(name)).generation?.token ?? '');
    return tokens;
  });
  rig.samples.add('forkMib', forks);
  await rig.delete('parent', ...names);
}

/** `add` starts one more machine, and gives the folders of all so far. */
async function mibForOneMore(add: () => Promise<string[]>): Promise<number> {
  let folders = await add();
  const before = await bytesInUse(folders);
  for (let count = 0; count < FURTHER_FORKS; count++) folders = await add();
  return ((await bytesInUse(folders)) - before) / FURTHER_FORKS / MIB;
}

/** The PSS of the machines' processes, and this process's heap. */
async function bytesInUse(folders: string[]): Promise<number> {
  setFlagsFromString('--expose-gc');
  runInNewContext('gc()');
  const { heapUsed } = process.memoryUsage();
  const marks = folders.flatMap((folder) => [markOf(folder), uplinkMarkOf(folder)]);
  return heapUsed + (await pssBytes(await MarkedProcess.findAll(...marks)));
}
