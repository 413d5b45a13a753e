// The benchmarks of snapshots: how long a machine is paused, and how soon a snapshot can be forked.
import { join } from 'node:path';
import { TorporError } from '../../../schemas/errors.js';
import { Timings } from '../../../schemas/events/events.js';
import { PROTOCOL_VERSION } from '../../../schemas/guest/protocol.js';
import type { Capture } from '../../drivers/driver.js';
import { cloneFile } from '../../snapshots/extents/bulk.js';
import { ensureImage } from '../../image/image.js';
import type { LocalSnapshot } from '../../snapshots/cache/local.js';
import { sealFiles } from '../../snapshots/cache/seal.js';
import { targetsOf } from '../../snapshots/extents/layers.js';
import { type Restorable, savedStateOf } from '../../worker/machines/restorable.js';
import { shapeFor, withBootedGuest } from '../../worker/templates/boot.js';
import type { Guest } from '../../worker/machines/guest.js';
import { runIn } from '../../worker/templates/preparing.js';
import type { Harness } from './harness.js';
import { withRestoredGuest } from './unhosted.js';
import { timeFloors } from './wakes.js';

/** Random bytes are the worst case: nothing compresses them, and no chunk is stored already. */
const WRITE_10_MIB = 'head -c 10M /dev/urandom > /dev/shm/dirt';
const SIZES_MIB = { small: 256, large: 2048 };
const STEP_TIMEOUT_MS = 300_000;

interface SizedMachine {
  size: keyof typeof SIZES_MIB;
  /** A machine that was booted and not restored, so every capture of it is a full one. */
  booted: Guest;
  /** The first capture of `booted`. */
  restorable: Restorable;
}

/** Measures how long a capture pauses the VMM, on machines of two sizes. */
export function measurePauses(bench: Harness): Promise<void> {
  return withSizedMachine(bench, 'small', (small) =>
    withSizedMachine(bench, 'large', (large) =>
      bench.repeat(1 / 3, async () => {
        for (const { size, booted, restorable } of [small, large]) {
          bench.samples.add(`${size}FullMs`, await timePause(bench, booted, undefined));
          await withRestoredGuest(bench, restorable, async (guest) => {
            await guest.announcePreparation();
            await thaw(guest);
            await sh(guest, WRITE_10_MIB);
            bench.samples.add(`${size}PauseMs`, await timePause(bench, guest, restorable.snapshot));
          });
        }
        await (await bench.floor(bench.options.agent)).pausing((pause) => bench.sample('barePauseMs', pause));
      }),
    ),
  );
}

/** Measures the time from the request until any host can fork a snapshot, and until its own host can. */
export async function measureSnapshots(bench: Harness): Promise<void> {
  const { client, signal } = bench.options;
  const snapshot = await bench.agentSnapshot('source');
  await bench.repeat(1 / 2, async (round) => {
    const name = `source-${round}`;
    await bench.newAgent(name, { snapshot });
    await bench.sh(name, WRITE_10_MIB);
    const { totalMs } = await bench.time(() => client.snapshot(name, { name, signal }));
    const { freezeMs = 0, pauseMs = 0, sealMs = 0 } = await timingsOf(bench, name);
    bench.samples.add('snapshotMs', totalMs);
    bench.samples.add('snapshotFreezeMs', freezeMs);
    bench.samples.add('snapshotPauseMs', pauseMs);
    bench.samples.add('snapshotSealMs', sealMs);
    bench.samples.add('snapshotStoreMs', totalMs - freezeMs - pauseMs - sealMs);
    await bench.delete(name);

    await bench.newAgent(name, { snapshot });
    await bench.sh(name, WRITE_10_MIB);
    await bench.rest();
    await timeFloors(bench, bench.options.agent, 1, 'forkableFloorMs');
    await bench.sample('forkableMs', () => client.call('vm.fork', { vm: name, count: 0 }, { signal }));
    await bench.delete(name);
    await bench.rest();
  });
}

async function timingsOf({ options }: Harness, vm: string): Promise<Timings> {
  for await (const event of options.client.events({ vm }))
    if (event.type === 'torpor.snapshot.taken') return Timings.parse(event.data.timings);
  throw new TorporError('internal', `The benchmark's snapshot of ${vm} has no event.`);
}

async function withSizedMachine(
  bench: Harness,
  size: SizedMachine['size'],
  use: (subject: SizedMachine) => Promise<void>,
): Promise<void> {
  const { driver } = bench;
  const { signal } = bench.options;
  const image = await ensureImage(() => undefined, signal);
  const shape = shapeFor(SIZES_MIB[size]);
  await withBootedGuest({ driver, image, signal, folder: bench.newFolder(), shape }, (booted) =>
    bench.inFolder(async (folder) => {
      await booted.machine.grow(shape.memoryMib);
      await sh(booted, `${WRITE_10_MIB}; rm /dev/shm/dirt`);
      const { memory, disk } = await capture(booted, folder, undefined, () => undefined);
      for (const name of ['system', 'root'] as const) await cloneFile(image[name], join(folder, name));
      // The kernel's digest is a placeholder, as this snapshot is only restored and never booted.
      const guest = { protocol: PROTOCOL_VERSION, kernel: '0'.repeat(64), maxMemoryMib: SIZES_MIB[size] };
      const metadata = { base: null, platform: booted.machine.platform, shape, guest };
      const contents = {
        devices: 'whole' as const,
        memory: targetsOf(memory.moves),
        disk: targetsOf(disk.moves),
      };
      const template = await sealFiles(folder, metadata, contents);
      await use({ size, booted, restorable: { snapshot: template, template } });
    }),
  );
}

async function timePause(bench: Harness, guest: Guest, previous: LocalSnapshot | undefined): Promise<number> {
  let pauseMs = Number.NaN;
  await bench.inFolder((folder) =>
    bench.time(() => capture(guest, folder, previous, (ms) => (pauseMs = ms))),
  );
  return pauseMs;
}

/** Captures the guest, and leaves it running. */
async function capture(
  guest: Guest,
  folder: string,
  previous: LocalSnapshot | undefined,
  onPause: (ms: number) => unknown,
): Promise<Capture> {
  let startMs = 0;
  const captured = await guest.machine.capture(folder, previous && savedStateOf(previous), {
    async beforePause() {
      await guest.link.freeze();
      startMs = performance.now();
    },
    async afterPause() {
      await guest.resume();
      onPause(performance.now() - startMs);
    },
  });
  await thaw(guest);
  return captured;
}

function thaw(guest: Guest): Promise<void> {
  return guest.thaw({ agent: null, env: {}, memoryMib: SIZES_MIB.small });
}

function sh(guest: Guest, script: string): Promise<void> {
  return runIn(guest, { what: 'The benchmark', command: ['sh', '-ec', script], timeoutMs: STEP_TIMEOUT_MS });
}
