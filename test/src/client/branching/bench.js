// npm run bench:forks
import { loopJudge } from 'torpor';
import { range } from '../../../support/until.js';
import { World } from '../../../support/world.js';
import { costOfForks, forkChain, HELD_MIB, WRITTEN_MIB } from './forks.js';

const [FORKS, DEPTH, WAKES] = [16, 50, 15];
const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

const [judge, turns] = [loopJudge(), []];
const judgeMs = range(200).map((index) => {
  const line = `2026-01-01T10:00:00Z not ok ${index} - took 12.5ms at Object.<anonymous> (/app/test.js:10:5)\n`;
  turns.push({ index, input: 'npm test', output: line.repeat(1000).slice(0, 65_536) });
  const startMs = performance.now();
  void judge(turns.slice(-64));
  return performance.now() - startMs;
});
console.log(
  `loopJudge on turns of 64 KiB: median ${median(judgeMs).toFixed(1)} ms, most ${Math.max(...judgeMs).toFixed(1)} ms`,
);

const world = new World();
try {
  await world.start();
  await world.prepareAgent();
  const { first, pssMib, diskMib } = await costOfForks(world, FORKS);
  console.log(`${FORKS} forks of a VM with ${HELD_MIB} MiB in memory and a file of ${WRITTEN_MIB} MiB`);
  console.log(`  the first: PSS ${first.pssMib.toFixed(1)} MiB`);
  console.log(`  each further one: PSS ${pssMib.toFixed(1)} MiB, disk ${diskMib.toFixed(2)} MiB`);
  await world.checkAndClear();

  await forkChain(world, DEPTH);
  const wakesMs = { 1: [], [DEPTH]: [] };
  for (const level of range(WAKES).flatMap(() => [1, DEPTH])) {
    const startMs = performance.now();
    await world.ask(`level-${level}`);
    wakesMs[level].push(performance.now() - startMs);
    await world.sleep(`level-${level}`);
  }
  const [near, far] = [median(wakesMs[1]), median(wakesMs[DEPTH])];
  console.log(
    `Publish to reply, median of ${WAKES}: ${Math.round(near)} ms at depth 1, ${Math.round(far)} ms at ${DEPTH}: ${(far / near).toFixed(2)} times`,
  );
} finally {
  await world.stop();
}
