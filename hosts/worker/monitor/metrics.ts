import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { RestoreReason, Timings } from '../../../schemas/events/events.js';
import { AttemptFailure } from '../../../schemas/guest/protocol.js';
import { MIB } from '../../../schemas/limits.js';
import type { VmRecord } from '../../../schemas/records/vm.js';
import { VmState } from '../../../schemas/values/views.js';
import type { Bus } from '../../../src/bus/bus.js';
import { readDepths } from '../../../src/bus/streams/depths.js';
import type { MemoryAdmission } from '../../../src/lifecycle/admission/memory.js';

export interface VmStatus {
  record: VmRecord;
  unstoredSinceMs: number | undefined;
}

export interface MetricSources {
  bus: Bus;
  memory: Pick<MemoryAdmission, 'spare' | 'totalMib'>;
  host: { readonly isServing: boolean; readonly actors: { status: VmStatus }[] };
}

/** The host's Prometheus metrics. */
export class Metrics {
  readonly registry = new Registry();
  readonly #restores = new Histogram({
    name: 'torpor_restore_seconds',
    help: 'How long restores took, by phase.',
    labelNames: ['reason', 'phase'],
    buckets: [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60],
    registers: [this.registry],
  });
  readonly #messageSeconds = new Histogram({
    name: 'torpor_message_seconds',
    help: 'How long messages waited in the queue, how long attempts took, and how long it was in all until the answer.',
    labelNames: ['phase'],
    buckets: [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600],
    registers: [this.registry],
  });
  readonly #messages = this.#counter(
    'messages',
    'The messages that have ended: "answered", or the code of their error.',
    'outcome',
  );
  readonly #failedAttempts = this.#counter(
    'failed_attempts',
    'The attempts at messages that have failed.',
    'code',
  );
  readonly #ready = this.#gauge('ready', 'Whether this host serves, under a valid lease.');
  readonly #owned = this.#gauge('host_vms', 'The VMs that this host owns.', 'state');
  readonly #unplaced = this.#gauge('unplaced_vms', 'Owned VMs that wait for room or for a suitable host.');
  readonly #tunnels = this.#gauge('host_tunnels', 'The open tunnels to the VMs that this host owns.');
  readonly #memory = this.#gauge('memory_bytes', 'What this host may give to VMs.', 'kind');
  readonly #uploadLag = this.#gauge(
    'upload_lag_seconds',
    'How long a snapshot here has waited to be stored.',
  );
  readonly #depths = this.#gauge('queue_messages', "What the fleet's queues hold.", 'queue');
  readonly #fleet = this.#gauge('fleet_vms', "The fleet's VMs at the latest collection.", 'state');
  readonly #stored = this.#gauge('stored_bytes', 'What the store held at the latest collection.');
  readonly #collectedAt = this.#gauge('collected_timestamp_seconds', 'When the latest collection was.');
  #fleetRead: Promise<void> | undefined;

  constructor() {
    collectDefaultMetrics({ register: this.registry });
    // A rate needs the series to exist before its first increase.
    for (const outcome of ['answered', ...AttemptFailure.shape.code.options])
      this.#messages.inc({ outcome }, 0);
    for (const code of AttemptFailure.shape.code.options) this.#failedAttempts.inc({ code }, 0);
  }

  onRestore(reason: RestoreReason, timings: Timings): void {
    for (const [phase, ms] of Object.entries(timings))
      this.#restores.observe({ reason, phase: phase.replace(/Ms$/, '') }, ms / 1000);
  }

  onMessagePhase(phase: 'queue' | 'attempt' | 'total', ms: number): void {
    // A message is stored by the bus's clock, which can be ahead of this host's.
    this.#messageSeconds.observe({ phase }, Math.max(ms, 0) / 1000);
  }

  onMessageEnded(outcome: string): void {
    this.#messages.inc({ outcome });
  }

  onAttemptFailed(code: string): void {
    this.#failedAttempts.inc({ code });
  }

  /** Sets this host's own gauges at once. The promise resolves when the fleet's gauges have been read from the bus. */
  measure({ bus, memory, host }: MetricSources): Promise<void> {
    const actors = host.actors.map(({ status }) => status);
    this.#ready.set(Number(host.isServing));
    for (const state of VmState.options)
      this.#owned.set({ state }, actors.filter(({ record }) => record.vm?.state === state).length);
    this.#unplaced.set(actors.filter(({ record }) => record.vm?.unplaced).length);
    this.#tunnels.set(actors.reduce((sum, { record }) => sum + (record.vm?.tunnels?.length ?? 0), 0));
    const { freeMib, idleMib } = memory.spare;
    for (const [kind, mib] of Object.entries({ total: memory.totalMib, free: freeMib, idle: idleMib }))
      this.#memory.set({ kind }, mib * MIB);
    const nowMs = performance.now();
    this.#uploadLag.set(
      actors.reduce((most, { unstoredSinceMs = nowMs }) => Math.max(most, nowMs - unstoredSinceMs), 0) / 1000,
    );
    // Scrapes share a read that is under way, so that calls do not pile up during an outage of the bus.
    return (this.#fleetRead ??= this.#readFleet(bus).finally(() => (this.#fleetRead = undefined)));
  }

  async #readFleet(bus: Bus): Promise<void> {
    const [depths, stored] = await Promise.all([readDepths(bus), bus.store.report.get()]);
    for (const [queue, messages] of Object.entries(depths)) this.#depths.set({ queue }, messages);
    if (!stored) return;
    const report = stored.value;
    for (const state of VmState.options) this.#fleet.set({ state }, report.vms[state]);
    this.#stored.set(report.storedBytes);
    this.#collectedAt.set(Date.parse(report.time) / 1000);
  }

  #counter(name: string, help: string, ...labelNames: string[]): Counter {
    return new Counter({ name: `torpor_${name}_total`, help, labelNames, registers: [this.registry] });
  }

  #gauge(name: string, help: string, ...labelNames: string[]): Gauge {
    return new Gauge({ name: `torpor_${name}`, help, labelNames, registers: [this.registry] });
  }
}
