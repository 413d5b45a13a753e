import { join } from 'node:path';
import { TorporError } from '../../../schemas/errors.js';
import { Timings } from '../../../schemas/events/events.js';
import { PROTOCOL_VERSION } from '../../../schemas/guest/protocol.js';
import type { Capture } from '../../drivers/driver.js';
import { cloneFile } from '../../snapshots/extents/bulk.js';
import { ensureImage } from '../../image/image.js';
import { seal } from '../../snapshots/cache/local.js';
import { shapeFor, withBootedGuest } from '../../worker/templates/boot.js';
import type { Guest } from '../../worker/machines/guest.js';
import { runIn } from '../../worker/templates/preparing.js';
import type { Restorable } from '../../worker/snapshots/snapshots.js';
import { Bare } from './floor.js';
import type { Rig } from './rig.js';

/** Random bytes are the worst case: nothing compresses them, and no chunk is stored already. */
const DIRTY = 'head -c 10M /dev/urandom > /dev/shm/dirt';
const SIZES_MIB = { small: 256, large: 2048 };
const STEP_TIMEOUT_MS = 300_000;

interface Subject {
  size: keyof typeof SIZES_MIB;
  /** It was booted, so a capture of it is a full one. */
  booted: Guest;
  /** Its first capture. */
  restorable: Restorable;
}

/** How long the VMM stands still, on machines of two sizes. */
export function measurePauses(rig: Rig): Promise<void> {
  return withSubject(rig, 'small', (small) =>
    withSubject(rig, 'large', (large) =>
      rig.repeat(1 / 3, async () => {
        for (const { size, booted, restorable } of [small, large]) {
          rig.samples.add(`${size}FullMs`, await timePause(rig, booted));
          await Bare.during(rig, async (bare) => {
            const guest = await bare.restore(restorable);
            await guest.announcePreparation();
            await thaw(guest);
            await sh(guest, DIRTY);
            rig.samples.add(`${size}PauseMs`, await timePause(rig, guest));
          });
        }
      }),
    ),
  );
}

/** From the request until the snapshot has its name, and any host can fork it. */
export async function measureSnapshots(rig: Rig): Promise<void> {
  const { client, signal } = rig.setting;
  const snapshot = await rig.agentSnapshot('source');
  await rig.repeat(1 / 2, async (round) => {
    const name = `source-${round}`;
    await rig.newAgent(name, { snapshot });
    await rig.sh(name, DIRTY);
    const { totalMs } = await rig.time(() => client.snapshot(name, { name, signal }));
    const { freezeMs = 0, pauseMs = 0, sealMs = 0 } = await timingsOf(rig, name);
    rig.samples.add('snapshotMs', totalMs);
    rig.samples.add('snapshotFreezeMs', freezeMs);
    rig.samples.add('snapshotPauseMs', pauseMs);
    rig.samples.add('snapshotSealMs', sealMs);
    rig.samples.add('snapshotStoreMs', totalMs - freezeMs - pauseMs - sealMs);
    await rig.delete(name);
  });
}

async function timingsOf({ setting }: Rig, vm: string): Promise<Timings> {
  for await (const event of setting.client.events({ vm }))
    if (event.type === 'torpor.snapshot.taken') return Timings.parse(event.data.timings);
  throw new TorporError('internal', `The benchmark's snapshot of ${vm} has no event.`);
}

async function withSubject(
  rig: Rig,
  size: Subject['size'],
  use: (subject: Subject) => Promise<void>,
): Promise<void> {
  const {
    driver,
    setting: { signal },
  } = rig;
  const image = await ensureImage(() => undefined, signal);
  const shape = shapeFor(SIZES_MIB[size]);
  await withBootedGuest({ driver, image, signal, folder: rig.newFolder(), shape }, (booted) =>
    rig.inFolder(async (folder) => {
      await booted.machine.grow(shape.memoryMib);
      await sh(booted, `${DIRTY}; rm /dev/shm/dirt`);
      const { memory, disk } = await capture(booted, folder, () => undefined);
      for (const name of ['system', 'root'] as const) await cloneFile(image[name], join(folder, name));
      const guest = { protocol: PROTOCOL_VERSION, kernel: '0'.repeat(64), maxMemoryMib: SIZES_MIB[size] };
      const template = await seal(
        folder,
        { base: null, platform: booted.machine.platform, shape, guest },
        { devices: 'whole', memory: memory.extents, disk: disk.extents },
      );
      await use({ size, booted, restorable: { snapshot: template, template } });
    }),
  );
}

async function timePause(rig: Rig, guest: Guest): Promise<number> {
  let pauseMs = Number.NaN;
  await rig.inFolder((folder) => rig.time(() => capture(guest, folder, (ms) => (pauseMs = ms))));
  return pauseMs;
}

/** The guest runs on. */
async function capture(guest: Guest, folder: string, onPause: (ms: number) => unknown): Promise<Capture> {
  let startMs = 0;
  const captured = await guest.machine.capture(folder, {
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
