import { cpus } from 'node:os';
import { join } from 'node:path';
import { Command, Option } from 'commander';
import { MIB } from '../../../schemas/limits.js';
import { DEFAULT_OPTIONS } from '../../../schemas/options.js';
import { integer } from '../arguments.js';
import { formatMs, print, printJson, printTable } from '../output.js';
import { Progress } from '../progress.js';
import { exampleAgent, type Scratch, untilAsleep, withScratchStack } from '../scratch.js';

interface Flags {
  rounds: number;
  wakes: number;
  agent: 'node' | 'python';
  json?: boolean;
}

interface Samples {
  wakeMs: number[];
  coldBootMs: number[];
  storedMib: number[];
}

export const bench = new Command('bench')
  .description('measure a wake against a cold boot, and what one more idle agent stores, on a throw-away bus')
  .option('--rounds <n>', 'each has one cold boot and one new agent', integer(1, 100), 3)
  .option('--wakes <n>', 'wakes of the new agent in each round', integer(1, 1000), 7)
  .addOption(
    new Option('--agent <language>', 'of the example agent that counts')
      .choices(['node', 'python'])
      .default('node'),
  )
  .option('--json', 'print JSON')
  .action(async (flags: Flags) => {
    const { samples, accelerator, driver } = await withScratchStack(async (scratch) => ({
      samples: await measure(scratch, flags),
      accelerator: scratch.stack.accelerator,
      driver: scratch.stack.driver,
    }));
    const [wakeMs, coldBootMs, storedMib] = [
      spread(samples.wakeMs),
      spread(samples.coldBootMs),
      spread(samples.storedMib),
    ];
    const speedUp = coldBootMs.median / wakeMs.median;
    const machine = {
      cpu: cpus()[0]?.model ?? 'unknown',
      cores: cpus().length,
      driver,
      emulated: accelerator !== 'kvm',
    };
    if (flags.json) {
      printJson({ machine, agent: flags.agent, wakeMs, coldBootMs, speedUp, storedMib, samples });
      return;
    }
    const row = (
      name: string,
      { count, median, least, most }: Spread,
      format: (value: number) => string,
    ): string[] => [...[name, format(median), format(least), format(most), String(count)]];
    print(
      `\n${machine.cores} x ${machine.cpu}, ${driver} ${machine.emulated ? 'emulated' : 'on KVM'}, ${flags.agent} agent\n`,
    );
    const rows = [
      row('Publish to reply, hibernated VM', wakeMs, formatMs),
      row('Cold boot to the same reply', coldBootMs, formatMs),
      row(
        `Stored for one more idle ${DEFAULT_OPTIONS.memoryMib} MiB agent`,
        storedMib,
        (mib) => `${mib.toFixed(2)} MiB`,
      ),
    ];
    printTable(['MEASURE', 'MEDIAN', 'LEAST', 'MOST', 'RUNS'], rows, true);
    print(`\nA wake is ${speedUp.toFixed(1)} times as fast as a cold boot.`);
  });

/** The two kinds of run take turns, so that a machine whose speed drifts affects both. */
async function measure(
  { client, folder, signal }: Scratch,
  { rounds, wakes, agent }: Flags,
): Promise<Samples> {
  const [{ timeColdBoot }, { folderBytes }] = await Promise.all([
    import('../../../hosts/local/cold-boot.js'),
    import('../../../hosts/local/inspect.js'),
  ]);
  const command = await exampleAgent(agent);
  const samples: Samples = { wakeMs: [], coldBootMs: [], storedMib: [] };
  const progress = new Progress();
  const store = join(folder, 'store');
  for (let round = 1; round <= rounds; round++) {
    progress.step(`Round ${round} of ${rounds}: a cold boot`);
    samples.coldBootMs.push(await timeColdBoot(command, folder, signal));

    progress.step(`Round ${round} of ${rounds}: a new agent and ${wakes} wakes`);
    const vm = `bench-${round}`;
    const sleep = (): Promise<void> =>
      client.evict(vm, { signal }).then(() => untilAsleep(client, vm, signal));
    const bytesBefore = await folderBytes(store);
    await client.create(vm, { command, signal });
    await client.send(vm, 'first', { signal });
    await sleep();
    samples.storedMib.push(((await folderBytes(store)) - bytesBefore) / MIB);
    for (let wake = 0; wake < wakes; wake++) {
      const startMs = performance.now();
      await client.send(vm, 'wake', { signal });
      samples.wakeMs.push(performance.now() - startMs);
      await sleep();
    }
  }
  progress.done();
  return samples;
}

type Spread = Record<'count' | 'median' | 'least' | 'most', number>;

function spread(values: number[]): Spread {
  const sorted = values.toSorted((a, b) => a - b);
  const at = (index: number): number => sorted[index] ?? Number.NaN;
  const middle = (sorted.length - 1) / 2;
  return {
    count: sorted.length,
    median: (at(Math.floor(middle)) + at(Math.ceil(middle))) / 2,
    least: at(0),
    most: at(sorted.length - 1),
  };
}
