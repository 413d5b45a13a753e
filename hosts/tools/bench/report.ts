// Turns the benchmark's samples into percentiles, and compares them with the performance targets.
import { DEFAULT_OPTIONS } from '../../../schemas/values/options.js';
import { CONNECTIONS, type Measure, MEASURES, type Samples } from './measures.js';

type Quantity = { value: number; unit: string };
type Target = Quantity & { name: string } & ({ most: number } | { least: number });

export interface Report {
  measures: { id: Measure; name: string; unit: string; count: number; p50: number; p99: number }[];
  targets: (Target & { isMet: boolean })[];
}

/** Measures without samples, and the targets that depend on them, are left out. */
export function report(samples: Samples): Report {
  const measures = (Object.keys(MEASURES) as Measure[]).map((id) => ({
    id,
    name: MEASURES[id],
    unit: id.endsWith('Ms') ? 'ms' : id.endsWith('Mib') ? 'MiB' : '',
    count: samples.values[id]?.length ?? 0,
    p50: samples.percentile(id, 50),
    p99: samples.percentile(id, 99),
  }));
  const targets = targetsOf((id) => samples.percentile(id, 50)).map((target) => ({
    ...target,
    isMet: 'most' in target ? target.value <= target.most : target.value >= target.least,
  }));
  return {
    measures: measures.filter(({ count }) => count > 0),
    targets: targets.filter(({ value }) => !Number.isNaN(value)),
  };
}

function targetsOf(p50: (id: Measure) => number): Target[] {
  const ratio = (of: Measure, to: Measure): Quantity => ({ value: p50(of) / p50(to), unit: 'x' });
  const linkMs = p50('linkRequestMs') - p50('guestRequestMs');
  return [
    { name: 'Node library / bare floor', ...ratio('nodeWakeMs', 'nodeFloorMs'), most: 1.5 },
    { name: 'Python library / bare floor', ...ratio('pythonWakeMs', 'pythonFloorMs'), most: 1.5 },
    { name: 'Plain HTTP / relay floor', ...ratio('httpWakeMs', 'httpFloorMs'), most: 1.15 },
    { name: "Host's share of a wake / bare round trip", ...ratio('wakeOwnMs', 'wakeTripMs'), most: 5 },
    { name: 'Cold boot / wake', ...ratio('coldBootMs', 'cachedWakeMs'), least: 20 },
    { name: 'Empty cache / wake', ...ratio('uncachedWakeMs', 'cachedWakeMs'), most: 2 },
    { name: 'Ten wakes / ten bare floors', ...ratio('tenWakesMs', 'tenFloorsMs'), most: 1.5 },
    { name: 'After many cycles / first wake', ...ratio('agedWakeMs', 'firstWakeMs'), most: 1.2 },
    { name: 'Awake VM / bare round trip', ...ratio('awakeOwnMs', 'bareTripMs'), most: 2 },
    { name: 'Full capture / pause, 256 MiB', ...ratio('smallFullMs', 'smallPauseMs'), least: 30 },
    { name: 'Full capture / pause, 2 GiB', ...ratio('largeFullMs', 'largePauseMs'), least: 30 },
    { name: 'Pause of 2 GiB / of 256 MiB', ...ratio('largePauseMs', 'smallPauseMs'), most: 2 },
    { name: 'Pause / bare stop, save and continue', ...ratio('smallPauseMs', 'barePauseMs'), most: 2 },
    { name: 'Until it can be forked / bare floor', ...ratio('forkableMs', 'forkableFloorMs'), most: 0.5 },
    { name: 'Sleep, 500 MiB on disk / 5 MiB', ...ratio('largeSleepMs', 'smallSleepMs'), most: 1.5 },
    { name: 'Wake, 500 MiB on disk / 5 MiB', ...ratio('largeWakeMs', 'smallWakeMs'), most: 1.25 },
    { name: 'Sleep, 500 MiB in memory / small', ...ratio('fullSleepMs', 'smallSleepMs'), most: 1.5 },
    { name: 'Wake, 500 MiB in memory / small', ...ratio('fullWakeMs', 'smallWakeMs'), most: 1.25 },
    { name: 'Sleep, 5 GiB on disk / 5 MiB', ...ratio('hugeSleepMs', 'besideHugeSleepMs'), most: 1.5 },
    { name: 'Wake, 5 GiB on disk / 5 MiB', ...ratio('hugeWakeMs', 'besideHugeWakeMs'), most: 1.25 },
    { name: 'Fork of the large VM / small wake', ...ratio('largeForkMs', 'smallWakeMs'), most: 1.75 },
    { name: 'Sixteen forks / sixteen bare floors', ...ratio('sixteenForksMs', 'sixteenFloorsMs'), most: 1.5 },
    { name: 'Stored after 1 MiB changed', value: p50('changeStoredMib'), unit: 'MiB', most: 4 },
    { name: 'Snapshot after many / first', ...ratio('lateSnapshotMs', 'firstSnapshotMs'), most: 1.2 },
    { name: 'Stored / RAM', value: (100 * p50('storedMib')) / DEFAULT_OPTIONS.memoryMib, unit: '%', most: 1 },
    { name: 'Fork less bare clone', value: p50('forkMib') - p50('cloneMib'), unit: 'MiB', most: 5 },
    { name: 'Read a file / vm.exec of cat', ...ratio('readMs', 'execCatMs'), most: 0.25 },
    {
      name: 'true, less two round trips / fork and exec',
      value: (p50('trueMs') - 2 * p50('barePingMs')) / p50('guestTrueMs'),
      unit: 'x',
      most: 1.5,
    },
    { name: "Upload's speed / raw channel's", ...ratio('rawUploadMs', 'uploadMs'), least: 0.7 },
    { name: "Download's speed / raw channel's", ...ratio('rawDownloadMs', 'downloadMs'), least: 0.7 },
    { name: 'Echo during an upload / idle', ...ratio('busyEchoMs', 'idleEchoMs'), most: 3 },
    { name: "Wake through a link / a message's", ...ratio('linkWakeMs', 'appWakeMs'), most: 1.2 },
    { name: 'What a link adds / plain round trip', value: linkMs / p50('linkPingMs'), unit: 'x', most: 3 },
    { name: 'What a link adds / bare round trip', value: linkMs / p50('linkTripMs'), unit: 'x', most: 3 },
    { name: 'Connections served', value: p50('servedCount'), unit: '', least: CONNECTIONS },
  ];
}
