// What `torpor bench` can measure. This file imports nothing, so that --help loads no native module.

export const TRANSFER_MIB = 256;
export const CONNECTIONS = 1000;

/** The choices of --only, each with the text that is shown while it runs. */
export const BENCHMARKS = {
  wake: 'wakes of three agents against their floors',
  cold: 'wakes with an empty cache, and cold boots',
  burst: 'ten wakes at once',
  aging: 'wakes after many cycles',
  awake: 'messages to an awake VM',
  pause: 'the pause for a snapshot',
  snapshot: 'how soon a snapshot can be forked',
  sizes: 'sleeps, wakes and forks of VMs that have written 500 MiB',
  huge: 'sleeps and wakes of a VM that has written 5 GiB',
  forks: 'sixteen forks at once',
  series: 'many snapshots of one running VM',
  footprint: 'what one more agent stores, and the memory of one more fork',
  calls: 'file calls and commands through a tunnel',
  transfer: 'uploads and downloads, and typing meanwhile',
  connections: 'many kept-alive connections to one VM',
  links: 'requests through a link',
} as const;

export type BenchmarkName = keyof typeof BENCHMARKS;

/** The rows of the report. Each id ends in its unit. */
export const MEASURES = {
  nodeWakeMs: 'Publish to reply, Node library',
  wakeLoadMs: '  load the snapshot',
  wakeHandshakeMs: '  resume and handshake',
  wakeDeliverMs: '  thaw, deliver and answer',
  wakeOwnMs: "  the host's own share",
  nodeFloorMs: 'Bare floor, Node',
  wakeTripMs: 'Bare JetStream round trip, between wakes',
  pythonWakeMs: 'Publish to reply, Python library',
  pythonFloorMs: 'Bare floor, Python',
  httpWakeMs: 'Publish to reply, plain HTTP agent',
  httpFloorMs: 'Relay floor',
  cachedWakeMs: 'Wake from the cache',
  uncachedWakeMs: 'Wake with an empty cache',
  coldBootMs: 'Cold boot to the same reply',
  tenWakesMs: 'Ten wakes at once',
  tenFloorsMs: 'Ten bare floors at once',
  firstWakeMs: "A new agent's first wake",
  agedWakeMs: 'Wake after many cycles',
  awakeOwnMs: "Message to an awake VM, less the guest's time",
  awakeGuestMs: "  the guest's time",
  bareTripMs: 'Bare JetStream round trip',
  smallPauseMs: 'Pause with 10 MiB dirty, 256 MiB guest',
  smallFullMs: '  for a full capture',
  largePauseMs: 'Pause with 10 MiB dirty, 2 GiB guest',
  largeFullMs: '  for a full capture',
  barePauseMs: 'Bare stop, device save and continue',
  forkableMs: 'From vm.fork until it can be forked, 10 MiB dirty',
  forkableFloorMs: 'Bare floor, beside it',
  snapshotMs: 'Named snapshot stored, 10 MiB dirty',
  snapshotFreezeMs: '  freeze and sync the guest',
  snapshotPauseMs: '  pause',
  snapshotSealMs: '  resume, write, hash and sync',
  snapshotStoreMs: '  compress, store and name',
  smallSleepMs: 'Sleep until stored, 5 MiB on disk',
  largeSleepMs: '  with 500 MiB on disk',
  fullSleepMs: '  with 500 MiB in memory',
  smallWakeMs: 'Wake, 5 MiB on disk',
  largeWakeMs: '  with 500 MiB on disk',
  fullWakeMs: '  with 500 MiB in memory',
  besideHugeSleepMs: 'Sleep until stored, 5 MiB on a larger disk',
  hugeSleepMs: '  with 5 GiB on it',
  besideHugeWakeMs: 'Wake, 5 MiB on a larger disk',
  hugeWakeMs: '  with 5 GiB on it',
  largeForkMs: 'Fork to its first reply, 500 MiB on disk',
  changeStoredMib: 'Stored after 1 MiB changed, 500 MiB on disk',
  sixteenForksMs: 'Sixteen forks to their replies',
  sixteenFloorsMs: 'Sixteen bare floors at once',
  firstSnapshotMs: "A running VM's first snapshot",
  lateSnapshotMs: '  after many',
  plainReplyMs: 'Reply of an awake VM',
  checkpointedReplyMs: '  with "checkpoint: reply"',
  storedMib: 'Stored for one more idle agent',
  forkMib: 'Host memory for one more fork',
  cloneMib: 'Host memory for one more bare clone',
  readMs: 'Read a file of 1 KiB',
  execCatMs: 'A vm.exec of cat',
  trueMs: 'Run true through a tunnel',
  guestTrueMs: 'Fork and exec true inside the guest',
  barePingMs: 'Bare round trip on plain NATS',
  uploadMs: `Upload ${TRANSFER_MIB} MiB`,
  rawUploadMs: '  by dd on the raw channel',
  rawInMs: '  the same, into /dev/null',
  downloadMs: `Download ${TRANSFER_MIB} MiB`,
  rawDownloadMs: '  by dd on the raw channel',
  rawOutMs: '  the same, from /dev/zero',
  transferMib: "The client's and worker's heap and buffers meanwhile",
  idleEchoMs: "A keystroke's echo",
  busyEchoMs: '  during an upload',
  servedCount: 'Kept-alive connections that were served twice',
  linkWakeMs: 'First response through a link to a sleeping VM',
  appWakeMs: "A message's wake of the same server",
  linkRequestMs: 'Request through a link to an awake VM',
  guestRequestMs: 'The same request inside the guest',
  linkPingMs: 'Plain round trip beside those requests',
  linkTripMs: 'Round trip through JetStream beside those requests',
} as const;

export type Measure = keyof typeof MEASURES;

export class Samples {
  readonly values: Partial<Record<Measure, number[]>> = {};

  add(measure: Measure, value: number): void {
    (this.values[measure] ??= []).push(value);
  }

  /** Uses the nearest rank, so with fewer than 100 samples the 99th is the largest. Returns NaN if there are none. */
  percentile(measure: Measure, percent: number): number {
    const sorted = (this.values[measure] ?? []).toSorted((a, b) => a - b);
    return sorted[Math.ceil((sorted.length * percent) / 100) - 1] ?? Number.NaN;
  }
}
