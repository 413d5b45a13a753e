// The entry point of `torpor bench`: runs the chosen benchmarks on a throw-away bus and host.
import { setMaxListeners } from 'node:events';
import { Bus } from '../../../src/bus/bus.js';
import { chooseDrivers } from '../../drivers/choose.js';
import { measurePauses, measureSnapshots } from './captures.js';
import { measureFootprint } from './footprint.js';
import { measureForks, measureManySnapshots } from './forks.js';
import { type BenchOptions, Harness } from './harness.js';
import { measureLinks } from './links.js';
import { type BenchmarkName, BENCHMARKS, type Samples } from './measures.js';
import { measureHugeDisk, measureSizes } from './sizes.js';
import { measureCalls, measureConnections, measureTransfers } from './tunnels.js';
import { measureAging, measureAwake, measureBursts, measureColdStarts, measureWakes } from './wakes.js';

const RUNNERS: Record<BenchmarkName, (bench: Harness) => Promise<void>> = {
  wake: measureWakes,
  cold: measureColdStarts,
  burst: measureBursts,
  aging: measureAging,
  awake: measureAwake,
  pause: measurePauses,
  snapshot: measureSnapshots,
  sizes: measureSizes,
  huge: measureHugeDisk,
  forks: measureForks,
  series: measureManySnapshots,
  footprint: measureFootprint,
  calls: measureCalls,
  transfer: measureTransfers,
  connections: measureConnections,
  links: measureLinks,
};

export async function runBench(
  options: BenchOptions,
  names: BenchmarkName[],
  progress: (text: string) => void,
): Promise<Samples> {
  // Every call of a burst listens to this signal.
  setMaxListeners(0, options.signal);
  const [driver] = (await chooseDrivers('auto', { folder: options.folder })).drivers;
  const connect = (): Promise<Bus> =>
    Bus.connect({ url: options.url, name: 'torpor bench', environment: {} });
  const [bus, peer] = [await connect(), await connect()];
  try {
    const bench = new Harness(options, bus, peer, driver);
    for (const name of new Set(names)) {
      progress(`Measuring ${BENCHMARKS[name]}`);
      await RUNNERS[name](bench);
    }
    return bench.samples;
  } finally {
    await Promise.all([bus.close(), peer.close()]);
  }
}
