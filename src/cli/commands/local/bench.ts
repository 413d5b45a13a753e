// `torpor bench`: runs the benchmarks on a throw-away installation, and prints their report.
// It first installs any missing system packages.
import { cpus } from 'node:os';
import { Command, Option } from '@commander-js/extra-typings';
import { type BenchmarkName, BENCHMARKS } from '../../../../hosts/tools/bench/measures.js';
import { report, type Report } from '../../../../hosts/tools/bench/report.js';
import type { Gateway } from '../../../gateway/gateway.js';
import { integer } from '../../flags/parsers.js';
import { plainLogger } from '../../hosting/host.js';
import { loadLocalGatewayConfig, startLocalGateway } from '../../hosting/local-gateway.js';
import { readExample, withScratchStack } from '../../hosting/scratch-stack.js';
import { print, printJson, printTable } from '../../output/print.js';
import { Progress } from '../../output/progress.js';
import { requirePlatform, RUNS_VMS } from '../../platform.js';

const NAMES = Object.keys(BENCHMARKS) as BenchmarkName[];

export const bench = new Command('bench')
  .description('measure wakes, snapshots and tunnels against their baselines, on a throw-away bus')
  .addOption(new Option('--only <part...>', 'the parts to run').choices(NAMES).default(NAMES, 'all'))
  .option('--runs <n>', 'samples of a wake; slower measures get fewer', integer(1, 1000), 30)
  .option('--cycles <n>', 'of sleep and wake, for the aged VM', integer(0, 10_000), 200)
  .addOption(
    new Option('--agent <language>', 'of the agent in every part but "wake", which has all three')
      .choices(['node', 'python'])
      .default('node'),
  )
  .option('--json', 'print JSON, with every sample')
  .hook('preAction', requirePlatform(RUNS_VMS))
  .action(async ({ only, runs, cycles, agent, json }) => {
    const { samples, driver, accelerator } = await withScratchStack(async ({ stack, ...scratch }) => {
      const { runBench } = await import('../../../../hosts/tools/bench/bench.js');
      const setup = {
        ...scratch,
        url: stack.url,
        httpAgent: await readExample('counter.cjs'),
        startGateway: () => startGateway(stack.url, scratch.folder),
        agent,
        runs,
        cycles,
      };
      const progress = new Progress();
      const samples = await runBench(setup, only, progress.step).finally(() => progress.done());
      return { ...stack, samples };
    });
    const cpu = cpus()[0]?.model ?? 'unknown';
    const machine = { cpu, cores: cpus().length, driver, emulated: accelerator !== 'kvm' };
    if (json) return printJson({ machine, agent, cycles, ...report(samples), samples: samples.values });
    print(`\n${machine.cores} x ${cpu}, ${driver} ${machine.emulated ? 'emulated' : 'on KVM'}\n`);
    printReport(report(samples));
  });

async function startGateway(busUrl: string, dataDir: string): Promise<Gateway> {
  const { config } = await loadLocalGatewayConfig(dataDir, undefined);
  return startLocalGateway(busUrl, config, { dataDir, listen: '0', log: await plainLogger() });
}

function printReport({ measures, targets }: Report): void {
  const formatValue = (value: number, unit: string): string =>
    `${value.toFixed(value >= 100 ? 0 : value >= 10 ? 1 : 2)} ${unit}`;
  const measureRows = measures.map(({ name, p50, p99, unit, count }) => [
    name,
    formatValue(p50, unit),
    formatValue(p99, unit),
    String(count),
  ]);
  const targetRows = targets.map((target) => [
    target.name,
    formatValue(target.value, target.unit),
    `${'most' in target ? `at most ${target.most}` : `at least ${target.least}`} ${target.unit}`,
    target.isMet ? 'met' : 'missed',
  ]);
  printTable(['MEASURE', 'P50', 'P99', 'RUNS'], measureRows, true);
  print('');
  printTable(['AT P50', 'MEASURED', 'TARGET', ''], targetRows, true);
}
