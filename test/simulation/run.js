// Runs a range of seeds, and prints the outcome as one line of JSON. Failures and progress go to stderr as they come.
//
//   --seed N --count N   the first seed, and how many
//   --keep-going         goes on after a failure, and lists them all
//   --faults A,B         uses only those kinds of fault
//   --trace              prints all that happens
//   --plant NAME         runs with that bug planted, until its checker finds it. "all" prints a line for each bug
import 'zod/compile';
import { register } from 'node:module';
import { parseArgs } from 'node:util';
import { z } from 'zod';
import { PLANTS } from './plants.js';
import { replaceTimeAndChance } from './scheduler.js';

const PROGRESS_SECONDS = 10;

const text = { type: 'string' };
const flag = { type: 'boolean' };
const whole = z.coerce.number().int().min(1).default(1);
const options = z
  .looseObject({ seed: whole, count: whole, plant: z.enum(['all', ...Object.keys(PLANTS)]).optional() })
  .parse({
    ...parseArgs({
      options: { seed: text, count: text, plant: text, faults: text, trace: flag, 'keep-going': flag },
    }).values,
  });

if (options.plant) register('./plant-loader.js', import.meta.url);
const { Fleet } = await import('./fleet.js');
replaceTimeAndChance();
// Hosts make many errors during an outage, and their stacks are read only in a trace.
if (!options.trace) Error.stackTraceLimit = 0;

let fleet;
process.on('unhandledRejection', (error) => fleet.fail(error));

async function runSeeds(plant) {
  globalThis.plantedBug = plant;
  const { checker: only, actions, faults = options.faults?.split(',') } = PLANTS[plant] ?? {};
  const outcome = { plant, first: options.seed, seeds: 0, requests: 0, faults: 0, failures: [] };
  const cpuAtStart = process.cpuUsage();
  let shownAt = process.uptime();
  while (outcome.seeds < options.count && (outcome.failures.length === 0 || options['keep-going'])) {
    const seed = options.seed + outcome.seeds++;
    fleet = new Fleet(seed, { trace: options.trace && console.error, only, faults, actions });
    await fleet.run();
    outcome.requests += fleet.history.requests.size;
    outcome.faults += fleet.faults;
    if (fleet.failure && fleet.failure.checker === (only ?? fleet.failure.checker)) {
      outcome.failures.push({ seed, ...fleet.failure });
      console.error(`Seed ${seed} fails ${fleet.failure.checker}: ${fleet.failure.message}`);
    }
    if (process.uptime() - shownAt < PROGRESS_SECONDS) continue;
    shownAt = process.uptime();
    console.error(
      `${outcome.seeds} of ${options.count} seeds have run, and ${outcome.failures.length} failed.`,
    );
  }
  const { user, system } = process.cpuUsage(cpuAtStart);
  console.log(
    JSON.stringify({
      ...outcome,
      cpuSeconds: Math.round((user + system) / 1e5) / 10,
      history: fleet.digest(),
    }),
  );
  if (outcome.failures.length > 0) process.exitCode = 1;
}

for (const plant of options.plant === 'all' ? Object.keys(PLANTS) : [options.plant]) await runSeeds(plant);
