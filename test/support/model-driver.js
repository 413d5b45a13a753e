// A driver whose machines are model guests in the worker's own memory. All else of such a host is real.
import { mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { missingFeatures } from '#dist/hosts/drivers/compatibility.js';
import { sealFiles } from '#dist/hosts/snapshots/cache/seal.js';
import { shapeFor } from '#dist/hosts/worker/templates/boot.js';
import { PROTOCOL_VERSION } from '#dist/schemas/guest/protocol.js';
import { setLongTimeout } from '#dist/schemas/values/duration.js';
import { DEFAULT_OPTIONS } from '#dist/schemas/values/options.js';
import { FRESH, MODEL_PLATFORM, ModelGuest } from './model-guest.js';

const done = () => Promise.resolve();
const OUTSIDE = { charges: [], later: setImmediate, toGuest: setImmediate };

/** The most machines that there have been at once. */
export const peaks = { machines: 0, restores: 0 };
const now = { machines: 0, restores: 0 };
const count = (what, change) => (peaks[what] = Math.max(peaks[what], (now[what] += change)));

async function write(folder, state) {
  for (const [name, data] of Object.entries({ devices: JSON.stringify(state), memory: '', disk: '' }))
    await writeFile(join(folder, name), data);
  const layer = (name) => ({ file: join(folder, name), moves: [], reverted: [] });
  return { devices: join(folder, 'devices'), memory: layer('memory'), disk: layer('disk') };
}

async function load(own, { platform }, { devices }) {
  for (const what of ['machines', 'restores']) count(what, 1);
  const timers = [];
  const after = (ms, run) => timers.push(setLongTimeout(ms, run, { keepsProcess: false }));
  const guest = new ModelGuest(JSON.parse(await readFile(devices, 'utf8')), { ...OUTSIDE, after });
  await mkdir(own, { recursive: true });
  count('restores', -1);
  const socket = guest.connect(setImmediate);
  let end;
  const exited = new Promise((resolve) => (end = resolve));
  void exited.then(() => count('machines', -1));
  return {
    ...{
      folder: own,
      keep: done,
      platform,
      exited,
      onStall() {},
      resume: done,
      grow: done,
      setNetwork: done,
    },
    threadTimes: () => Promise.resolve(new Map()),
    connect: () => Promise.resolve(socket),
    async capture(folder, _previous, { beforePause, afterPause }) {
      await beforePause();
      const captured = await write(folder, { ...guest.state, token: guest.token });
      await afterPause?.();
      return captured;
    },
    kill() {
      for (const stop of timers) stop();
      end('it was killed');
      return rm(own, { recursive: true, force: true });
    },
  };
}

/** For `startHost`. Its default template needs the CPU features that it has. */
export function modelMachinery({ cpuFeatures = [] }) {
  const platform = { ...MODEL_PLATFORM, cpuFeatures };
  const driver = {
    platform,
    prepare: (own, spec) =>
      Promise.resolve({
        isAlive: () => Promise.resolve(true),
        setNetwork: done,
        kill: () => rm(own, { recursive: true, force: true }),
        load: (capture) => load(own, spec, capture),
      }),
    adopt: done,
    refusal: (needed) => missingFeatures(needed, cpuFeatures),
  };
  const recipe = String(cpuFeatures.length).repeat(64);
  const description = {
    base: null,
    platform,
    shape: shapeFor(1024),
    guest: { protocol: PROTOCOL_VERSION, kernel: recipe, maxMemoryMib: 1024 },
  };
  return {
    chooseDrivers: () => Promise.resolve({ drivers: [driver], reason: 'it is a test' }),
    async ensureDefaultTemplate({ bus, snapshots }) {
      const own = (await bus.templates.get('default'))?.value.versions.find(
        (version) => version.recipe === recipe,
      );
      if (own) return own.version;
      const { digest } = await snapshots.add('_template', (folder) =>
        write(folder, FRESH).then(() =>
          sealFiles(folder, description, { devices: 'whole', memory: [], disk: [] }),
        ),
      );
      await snapshots.upload(digest);
      return (
        await bus.templates.addVersion('default', {
          digest,
          recipe,
          options: { ...DEFAULT_OPTIONS, network: 'none' },
        })
      ).version;
    },
  };
}
