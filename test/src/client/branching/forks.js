// What a fork costs its host.
import { execa } from 'execa';
import { pssBytes } from '#dist/hosts/tools/local/inspect.js';
import { processesIn } from '../../../support/folders.js';

/** In MiB: the PSS of every machine's processes, and all that the host and the store have on disk. */
export async function usageOf(world) {
  const pssMib = (await pssBytes(await processesIn(world.folder))) / 2 ** 20;
  const { stdout } = await execa('du', ['--summarize', '--total', '-k', world.host.dataDir, world.store], {
    reject: false,
  });
  return { pssMib, diskMib: Number(/(\d+)\ttotal/.exec(stdout)[1]) / 1024 };
}

export const [HELD_MIB, WRITTEN_MIB] = [128, 64];

/**
 * Forks a VM that has its own data in memory and on disk. Each child reads all of that memory. None takes a checkpoint,
 * which would be a copy on the host of all that differs from the template.
 */
export async function costOfForks(world, count) {
  await world.client.create('root', { memoryMib: 512, checkpoint: 'never' });
  await world.sh(
    'root',
    `head -c ${HELD_MIB}M /dev/urandom > /dev/shm/held; head -c ${WRITTEN_MIB}M /dev/urandom > /data/written`,
  );
  const { name: snapshot } = await world.client.snapshot('root');
  const sum = await world.sh('root', 'cksum /dev/shm/held');
  await world.client.delete('root');
  const usages = [];
  for (let index = 1; index <= count; index++) {
    await world.client.create(`child-${index}`, { snapshot, memoryMib: 512, checkpoint: 'never' });
    if ((await world.sh(`child-${index}`, 'cksum /dev/shm/held')) !== sum)
      throw new Error('A child has other data.');
    if (index === 1 || index === count) usages.push(await usageOf(world));
  }
  const each = (name) => (usages[1][name] - usages[0][name]) / (count - 1);
  return { first: usages[0], pssMib: each('pssMib'), diskMib: each('diskMib') };
}

/** Each level is forked from the one before, and adds a line to a file. All are left asleep. */
export async function forkChain(world, depth) {
  await world.fork('level-0');
  for (let level = 1; level <= depth; level++) {
    const { children } = await world.client.vm(`level-${level - 1}`).fork({ names: [`level-${level}`] });
    if (!children[0].ok) throw children[0].error;
    await world.ask(`level-${level}`, `append ${level}`);
    await Promise.all([world.sleep(`level-${level}`), world.sleep(`level-${level - 1}`)]);
  }
}
