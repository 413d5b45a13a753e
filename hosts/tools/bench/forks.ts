// The benchmarks of many forks at once, and of many snapshots of one running VM.
import type { Harness } from './harness.js';
import { timeFloors } from './wakes.js';

const FORKS = 16;

export async function measureForks(bench: Harness): Promise<void> {
  const names = Array.from({ length: FORKS }, (_, index) => `fork-${index}`);
  await bench.newAgent('forked');
  await bench.repeat(1 / 3, async () => {
    await bench.send('forked');
    await bench.rest();
    await timeFloors(bench, bench.options.agent, FORKS, 'sixteenFloorsMs');
    await bench.sample('sixteenForksMs', () => bench.forkAndAsk('forked', names));
    await bench.delete(...names);
    await bench.rest();
  });
  await bench.delete('forked');
}

/** Each snapshot follows one message. The new VMs are forks of an agent, so their first snapshot has no more than that. */
export async function measureManySnapshots(bench: Harness): Promise<void> {
  const { client, cycles, signal } = bench.options;
  const take = (name: string): Promise<unknown> => client.snapshot(name, { ttl: '1s', signal });
  const snapshot = await bench.agentSnapshot('many');
  await bench.newAgent('veteran', { snapshot });
  for (let count = 1; count < cycles; count++) await take('veteran').then(() => bench.send('veteran'));
  await bench.newAgent('careful', { snapshot, checkpoint: 'reply' });
  await bench.repeat(1 / 2, async () => {
    await bench.newAgent('novice', { snapshot });
    await bench.rest();
    await bench.sample('firstSnapshotMs', () => take('novice'));
    await bench.sample('lateSnapshotMs', () => take('veteran'));
    await bench.sample('plainReplyMs', () => bench.send('veteran'));
    await bench.sample('checkpointedReplyMs', () => bench.send('careful'));
    await bench.delete('novice');
  });
  await bench.delete('veteran', 'careful');
}
