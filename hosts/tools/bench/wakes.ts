// The benchmarks of wakes and messages. Each alternates with its baseline, so that a drift in speed affects both.
import { remove } from '../../snapshots/extents/files.js';
import { LIBRARY_AGENTS, WARM_UP_MESSAGES } from './agents.js';
import type { FloorName } from './floors/floor.js';
import type { Harness } from './harness.js';
import type { Measure } from './measures.js';
import { timeColdBoot } from './unhosted.js';

const ROUNDS_PER_COLD_BOOT = 4;
const BURST_SIZE = 10;
const TRIPS_PER_RUN = 10;

/** Each agent's VM has the agent's name, and is compared with this floor. */
const FLOORS = { node: 'node', python: 'python', http: 'relay' } as const satisfies Record<string, FloorName>;

export async function measureWakes(bench: Harness): Promise<void> {
  const { samples } = bench;
  const commands = { ...LIBRARY_AGENTS, http: ['node', '-e', bench.options.httpAgent] };
  const agents = ['node', 'python', 'http'] as const;
  for (const agent of agents) {
    await bench.floor(FLOORS[agent]);
    await bench.newAgent(agent, { command: commands[agent] });
    for (let count = 1; count < WARM_UP_MESSAGES; count++) await bench.send(agent);
    await bench.sleep(agent);
  }
  await bench.repeat(1, async () => {
    for (const agent of agents) {
      await timeFloors(bench, FLOORS[agent], 1, `${agent}FloorMs`);
      const wake = await bench.time(() => bench.send(agent));
      samples.add(`${agent}WakeMs`, wake.totalMs);
      if (agent === 'node') {
        samples.add('wakeLoadMs', wake.phaseMs('load'));
        samples.add('wakeHandshakeMs', wake.phaseMs('resume', 'announce'));
        samples.add('wakeDeliverMs', wake.phaseMs('thaw', 'deliver'));
        samples.add(
          'wakeOwnMs',
          wake.totalMs - wake.phaseMs('load', 'resume', 'announce', 'thaw', 'deliver'),
        );
        await bench.sample('wakeTripMs', await bench.bareTrip());
      }
      await Promise.all([bench.sleep(agent), bench.rest()]);
    }
  });
  await bench.delete(...agents);
}

export async function measureColdStarts(bench: Harness): Promise<void> {
  await bench.newAgent('cold');
  await bench.repeat(1 / 3, async (round) => {
    await Promise.all([bench.sleep('cold'), bench.rest()]);
    await bench.sample('cachedWakeMs', () => bench.send('cold'));
    const [{ restorable }] = await Promise.all([bench.sleep('cold'), bench.rest()]);
    // Removing the cached snapshot makes the next wake download it.
    await remove(restorable.snapshot.folder);
    await bench.sample('uncachedWakeMs', () => bench.send('cold'));
    if (round % ROUNDS_PER_COLD_BOOT === 1) bench.samples.add('coldBootMs', await timeColdBoot(bench));
  });
  await bench.delete('cold');
}

export async function measureBursts(bench: Harness): Promise<void> {
  const snapshot = await bench.agentSnapshot('burst');
  const names = Array.from({ length: BURST_SIZE }, (_, index) => `burst-${index}`);
  await Promise.all(names.map((name) => bench.newAgent(name, { snapshot })));
  await bench.repeat(1 / 3, async () => {
    await Promise.all(names.map((name) => bench.sleep(name)));
    await bench.rest();
    await timeFloors(bench, bench.options.agent, BURST_SIZE, 'tenFloorsMs');
    await bench.sample('tenWakesMs', () => Promise.all(names.map((name) => bench.send(name))));
  });
  await bench.delete(...names);
}

export async function timeFloors(
  bench: Harness,
  name: FloorName,
  count: number,
  measure: Measure,
): Promise<void> {
  await (await bench.floor(name)).during(count, (wake) => bench.sample(measure, wake));
}

export async function measureAging(bench: Harness): Promise<void> {
  const { cycles } = bench.options;
  await bench.newAgent('aged');
  for (let cycle = 0; cycle < cycles; cycle++) {
    await bench.sleep('aged');
    await bench.send('aged');
  }
  await bench.repeat(1 / 3, async () => {
    await bench.newAgent('first');
    for (const name of ['first', 'aged'] as const) {
      await Promise.all([bench.sleep(name), bench.rest()]);
      bench.samples.add(`${name}WakeMs`, (await bench.time(() => bench.send(name))).totalMs);
    }
    await bench.delete('first');
  });
  await bench.delete('aged');
}

export async function measureAwake(bench: Harness): Promise<void> {
  const { samples } = bench;
  const trip = await bench.bareTrip();
  await bench.newAgent('awake');
  await bench.rest();
  await bench.repeat(TRIPS_PER_RUN, async () => {
    await bench.sample('bareTripMs', trip);
    const message = await bench.time(() => bench.send('awake'));
    samples.add('awakeGuestMs', message.phaseMs('deliver'));
    samples.add('awakeOwnMs', message.totalMs - message.phaseMs('deliver'));
  });
  await bench.delete('awake');
}
