import { cpus } from 'node:os';
import { Command, Option } from 'commander';
import { type Part, PARTS } from '../../../hosts/tools/bench/parts.js';
import { type Report, report } from '../../../hosts/tools/bench/report.js';
import { integer } from '../arguments.js';
import { print, printJson, printTable } from '../output.js';
import { Progress } from '../progress.js';
import { exampleAgent, withScratchStack } from '../scratch.js';

interface Flags {
  only: Part[];
  runs: number;
  cycles: number;
  agent: 'node' | 'python';
  json?: boolean;
}

export const bench = new Command('bench')
  .description('measure wakes and snapshots against their baselines, on a throw-away bus')
  .addOption(
    new Option('--only <part...>', 'the parts to run')
      .choices(Object.keys(PARTS))
      .default(Object.keys(PARTS), 'all'),
  )
  .option('--runs <n>', 'samples of a wake; slower measures get fewer', integer(1, 1000), 30)
  .option('--cycles <n>', 'of sleep and wake, for the aged VM', integer(0, 10_000), 200)
  .addOption(
    new Option('--agent <language>', 'of the example agent that counts')
      .choices(['node', 'python'])
      .default('node'),
  )
  .option('--json', 'print JSON, with every sample')
  .action(async ({ only, runs, cycles, agent, json }: Flags) => {
    const { samples, driver, accelerator } = await withScratchStack(async ({ stack, ...scratch }) => {
      const { runBench } = await import('../../../hosts/tools/bench/bench.js');
      const setting = { ...scratch, url: stack.url, command: await exampleAgent(agent), runs, cycles };
      const progress = new Progress();
      return {
        ...stack,
        samples: await runBench(setting, only, progress.step).finally(() => progress.done()),
      };
    });
    const machine = {
      cpu: cpus()[0]?.model ?? 'unknown',
      cores: cpus().length,
      driver,
      emulated: accelerator !== 'kvm',
    };
    if (json) {
      printJson({ machine, agent, cycles, ...report(samples), samples: samples.values });
      return;
    }
    print(
      `\n${machine.cores} x ${machine.cpu}, ${driver} ${machine.emulated ? 'emulated' : 'on KVM'}, ${agent} agent\n`,
    );
    printReport(report(samples));
  });

function printReport({ measures, targets }: Report): void {
  const show = (value: number, unit: string): string =>
    `${value.toFixed(value >= 100 ? 0 : value >= 10 ? 1 : 2)} ${unit}`;
  printTable(
    ['MEASURE', 'P50', 'P99', 'RUNS'],
    measures.map(({ name, p50, p99, unit, count }) => [
      name,
      show(p50, unit),
      show(p99, unit),
      String(count),
    ]),
    true,
  );
  print('');
  printTable(
    ['AT P50', 'MEASURED', 'TARGET', ''],
    targets.map((target) => [
      target.name,
      show(target.value, target.unit),
      `${'most' in target ? `at most ${target.most}` : `at least ${target.least}`} ${target.unit}`,
      target.isMet ? 'met' : 'missed',
    ]),
    true,
  );
}
