// Runs seeds until one fails, and prints the outcome as JSON. With --trace it first prints all that happens.
import { register } from 'node:module';
import { parseArgs } from 'node:util';
import { PLANTS } from './plants.js';
import { replaceTimeAndChance } from './scheduler.js';

const text = (fallback) => ({ type: 'string', default: fallback });
const { values } = parseArgs({
  options: { seed: text('1'), count: text('1'), plant: text(), trace: { type: 'boolean' } },
});
if (values.plant) register('./plants.js', import.meta.url, { data: values.plant });
const { Fleet } = await import('./fleet.js');
replaceTimeAndChance();

const [only] = PLANTS[values.plant] ?? [];
let fleet;
process.on('unhandledRejection', (error) => fleet.fail(error));
const outcome = { seeds: 0, messages: 0, faults: 0 };
for (let seed = Number(values.seed); outcome.seeds < Number(values.count) && !fleet?.failure; seed++) {
  fleet = new Fleet(seed, { trace: values.trace && console.error, only });
  const history = await fleet.run();
  if (only && fleet.failure?.checker !== only) fleet.failure = undefined;
  Object.assign(outcome, {
    seeds: outcome.seeds + 1,
    messages: outcome.messages + fleet.sent.length,
    faults: outcome.faults + fleet.faults,
    seed,
    history,
    failure: fleet.failure,
  });
}
console.log(JSON.stringify(outcome));
process.exitCode = fleet.failure ? 1 : 0;
