import assert from 'node:assert/strict';
import { test } from 'node:test';
import { report } from '#dist/hosts/tools/bench/report.js';
import { Samples } from '#dist/hosts/tools/bench/measures.js';
import { range } from '../../../support/until.js';

function reportOf(values) {
  const samples = new Samples();
  for (const [measure, list] of Object.entries(values)) for (const value of list) samples.add(measure, value);
  return report(samples);
}

test('percentiles are by nearest rank, whatever the order', () => {
  const { measures } = reportOf({ nodeWakeMs: range(200).reverse(), storedMib: [10, 9, 100] });
  assert.deepEqual(
    measures.map(({ id, unit, count, p50, p99 }) => [id, unit, count, p50, p99]),
    [
      ['nodeWakeMs', 'ms', 200, 100, 198],
      ['storedMib', 'MiB', 3, 10, 100],
    ],
  );
});

test('a target is judged from either side, and only if all of it was measured', () => {
  const { targets } = reportOf({
    nodeWakeMs: [160],
    nodeFloorMs: [100],
    cachedWakeMs: [120],
    coldBootMs: [2400],
    storedMib: [2.56],
    forkMib: [1],
  });
  assert.deepEqual(
    targets.map(({ name, value, isMet }) => [name, value, isMet]),
    [
      ['Node library / bare floor', 1.6, false],
      ['Cold boot / wake', 20, true],
      ['Stored / RAM', 1, true],
    ],
  );
});
