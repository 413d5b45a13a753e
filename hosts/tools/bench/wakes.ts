// Each measure takes turns with its baseline, so that a machine whose speed drifts affects both.
import { Bus } from '../../../src/bus/bus.js';
import { serveBareTrips } from '../../../src/bus/bare-trip.js';
import { remove } from '../../snapshots/extents/files.js';
import { Bare, timeColdBoot } from './floor.js';
import type { Rig, Timing } from './rig.js';

const ROUNDS_A_BOOT = 10;
const AT_ONCE = 10;
const DIRTY_MIB = 500;
const TRIPS_A_RUN = 10;

export async function measureWakes(rig: Rig): Promise<void> {
  const { samples } = rig;
  const addPhases = (of: 'wake' | 'floor', timing: Timing): void => {
    samples.add(`${of}Ms`, timing.totalMs);
    samples.add(`${of}LoadMs`, timing.phaseMs('load'));
    samples.add(`${of}HandshakeMs`, timing.phaseMs('resume', 'announce'));
    samples.add(`${of}DeliverMs`, timing.phaseMs('thaw', 'deliver'));
  };
  await rig.newAgent('waker');
  await rig.repeat(1, async (round) => {
    const sleeper = await rig.sleep('waker');
    addPhases('floor', await Bare.during(rig, (bare) => rig.time(() => bare.wake(sleeper, 'waker'))));
    const wake = await rig.time(() => rig.send('waker'));
    addPhases('wake', wake);
    samples.add('wakeOwnMs', wake.totalMs - wake.phaseMs('load', 'resume', 'announce', 'thaw', 'deliver'));

    await remove((await rig.sleep('waker')).restorable.snapshot.folder);
    samples.add('uncachedWakeMs', (await rig.time(() => rig.send('waker'))).totalMs);
    if (round % ROUNDS_A_BOOT === 1) samples.add('coldBootMs', await timeColdBoot(rig));
  });
  await rig.delete('waker');
}

export async function measureBursts(rig: Rig): Promise<void> {
  const snapshot = await rig.agentSnapshot('burst');
  const names = Array.from({ length: AT_ONCE }, (_, index) => `burst-${index}`);
  await Promise.all(names.map((name) => rig.newAgent(name, { snapshot })));
  await rig.repeat(1 / 3, async () => {
    const sleepers = await Promise.all(names.map(async (name) => ({ name, ...(await rig.sleep(name)) })));
    const floors = await Bare.during(rig, (bare) =>
      rig.time(() => Promise.all(sleepers.map((sleeper) => bare.wake(sleeper, sleeper.name)))),
    );
    rig.samples.add('tenFloorsMs', floors.totalMs);
    rig.samples.add(
      'tenWakesMs',
      (await rig.time(() => Promise.all(names.map((name) => rig.send(name))))).totalMs,
    );
  });
  await rig.delete(...names);
}

export async function measureAging(rig: Rig): Promise<void> {
  const { command, cycles } = rig.setting;
  await rig.newAgent('aged');
  for (let cycle = 0; cycle < cycles; cycle++) {
    await rig.sleep('aged');
    await rig.send('aged');
  }
  await rig.newAgent('dirty', { command, memoryMib: 768 });
  await rig.sh(
    'dirty',
    `head -c 1M /dev/urandom > /tmp/one; cat $(yes /tmp/one | head -n ${DIRTY_MIB}) > /dev/shm/dirt`,
  );
  await rig.repeat(1 / 3, async () => {
    await rig.newAgent('first');
    for (const name of ['first', 'aged', 'dirty'] as const) {
      await rig.sleep(name);
      rig.samples.add(`${name}WakeMs`, (await rig.time(() => rig.send(name))).totalMs);
    }
    await rig.delete('first');
  });
  await rig.delete('aged', 'dirty');
}

export async function measureAwake(rig: Rig): Promise<void> {
  const { samples } = rig;
  const server = await Bus.connect({ url: rig.setting.url, name: 'torpor bench', environment: {} });
  try {
    const trip = await serveBareTrips(server, rig.bus);
    await rig.newAgent('awake');
    await rig.repeat(TRIPS_A_RUN, async () => {
      samples.add('bareTripMs', (await rig.time(trip)).totalMs);
      const message = await rig.time(() => rig.send('awake'));
      samples.add('awakeGuestMs', message.phaseMs('deliver'));
      samples.add('awakeOwnMs', message.totalMs - message.phaseMs('deliver'));
    });
    await rig.delete('awake');
  } finally {
    await server.close();
  }
}
