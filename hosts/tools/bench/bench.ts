import { Bus } from '../../../src/bus/bus.js';
import { chooseDrivers } from '../../drivers/choose.js';
import { measurePauses, measureSnapshots } from './captures.js';
import { measureFootprint } from './footprint.js';
import { type Part, PARTS } from './parts.js';
import { Rig, type Setting } from './rig.js';
import type { Samples } from './samples.js';
import { measureAging, measureAwake, measureBursts, measureWakes } from './wakes.js';

const MEASURE: Record<Part, (rig: Rig) => Promise<void>> = {
  wake: measureWakes,
  burst: measureBursts,
  aging: measureAging,
  awake: measureAwake,
  pause: measurePauses,
  snapshot: measureSnapshots,
  footprint: measureFootprint,
};

export async function runBench(
  setting: Setting,
  parts: Part[],
  progress: (text: string) => void,
): Promise<Samples> {
  const [driver] = (await chooseDrivers('auto', { folder: setting.folder })).drivers;
  const bus = await Bus.connect({ url: setting.url, name: 'torpor bench', environment: {} });
  try {
    const rig = new Rig(setting, bus, driver);
    for (const part of new Set(parts)) {
      progress(`Measuring ${PARTS[part]}`);
      await MEASURE[part](rig);
    }
    return rig.samples;
  } finally {
    await bus.close();
  }
}
