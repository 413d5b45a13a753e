// A host's life in its fleet: it serves, is drained and resumed, or loses its lease and joins again.
import { addAbortListener } from 'node:events';
import { hostname } from 'node:os';
import { hasCode } from '../../../schemas/errors.js';
import type { EventDraft } from '../../../schemas/events/events.js';
import type { Host } from '../../../schemas/records/hosts.js';
import { durationMs } from '../../../schemas/values/duration.js';
import type { Sender } from '../../../schemas/values/sender.js';
import type { Bus } from '../../../src/bus/bus.js';
import { findMismatch } from '../../../src/bus/streams/version.js';
import type { Endings } from '../intake/dispatcher.js';
import type { HostServices } from '../services.js';
import type { ServingPeriod } from '../startup/serving-period.js';
import type { Actor } from '../vm/actor.js';
import { Doorbell } from '../vm/doorbell.js';
import { publishHostEvent } from './host-events.js';
import { type HostDescription, Lease } from './lease.js';

const DEFAULT_ORDERED_GRACE = '5m';

interface MembershipDeps extends Pick<
  HostServices,
  'hostId' | 'labels' | 'leaseMs' | 'log' | 'machines' | 'memory' | 'watchdog'
> {
  /** The lease's own connection. */
  bus: Bus;
  /** Aborting it makes the host move its VMs away and stop. */
  signal: AbortSignal;
  /** How long work in progress may go on after `signal` is aborted. */
  graceMs: number;
  /** Why the host's driver was chosen, for `host.joined`. */
  driverReason: string;
  ensureStreams: (bus: Bus) => Promise<void>;
  startServing: (lease: Lease) => ServingPeriod;
}

export class FleetMembership {
  /** Resolves once the host serves, and has published `host.joined`. */
  readonly joined: Promise<void>;
  /** Resolves once the host has stopped, with how each VM was left. */
  readonly stopped: Promise<Endings>;
  readonly #doorbell = new Doorbell();
  #period: ServingPeriod | undefined;
  /** Set while an operator's order to drain is in force. */
  #orderedGraceMs: number | undefined;
  /** Who sent the latest drain or resume. It is cleared when that order's event is published. */
  #orderedBy: Sender | undefined;
  #onJoined!: () => void;

  constructor(private readonly deps: MembershipDeps) {
    const { bus, hostId, signal } = deps;
    bus.live.host(hostId).serve(async (order, received) => {
      this.#orderedBy = (await bus.senders.of(received)).sender;
      this.#orderedGraceMs =
        order.op === 'drain' ? durationMs(order.grace ?? DEFAULT_ORDERED_GRACE) : undefined;
      this.#drainIfAsked();
      this.#doorbell.ring();
      return { ok: true };
    });
    addAbortListener(signal, () => {
      bus.stopWaiting();
      this.#drainIfAsked();
      this.#doorbell.ring();
    });
    const joined = new Promise<void>((resolve) => (this.#onJoined = resolve));
    this.stopped = this.#run();
    this.joined = Promise.race([joined, this.stopped.then(() => undefined)]);
  }

  get isServing(): boolean {
    return this.#period?.isServing ?? false;
  }

  get actors(): Actor[] {
    return [...(this.#period?.dispatcher?.actors ?? [])];
  }

  #drainIfAsked(): void {
    const { signal, graceMs } = this.deps;
    const drainGraceMs = signal.aborted ? graceMs : this.#orderedGraceMs;
    if (drainGraceMs !== undefined) this.#period?.drain(drainGraceMs, { mayLeave: signal.aborted });
  }

  async #run(): Promise<Endings> {
    const { bus, log, signal } = this.deps;
    for (;;) {
      const isDrained = this.#orderedGraceMs !== undefined;
      const lease = await this.#join(isDrained ? 'drained' : 'serving');
      const ended = isDrained ? this.#stayDrained(lease) : this.#serve(lease);
      const endings = await ended.catch(async (error: unknown) => {
        await Promise.all([bus.close(), lease.end()]);
        throw error;
      });
      if (lease.lost.aborted && hasCode(lease.lost.reason, 'conflict')) throw lease.lost.reason;
      if (lease.lost.aborted)
        log.error('The lease ran out, and other hosts take over. The machines here are ended.');
      if (signal.aborted) return this.#leave(lease, endings);
      await lease.end();
    }
  }

  /** Takes a lease, then checks the streams' version: a migration may run until this host has a lease, but not after. */
  async #join(state: Host['state']): Promise<Lease> {
    const { bus, ensureStreams, leaseMs, watchdog } = this.deps;
    for (;;) {
      const lease = await Lease.join({ bus, watchdog, leaseMs, describe: this.#describe }, state);
      if (!(await findMismatch(bus))) return lease;
      await lease.end();
      await ensureStreams(bus);
    }
  }

  async #serve(lease: Lease): Promise<Endings> {
    const { hostId: host, machines, driverReason: reason } = this.deps;
    const period = (this.#period = this.deps.startServing(lease));
    this.#drainIfAsked();
    await period.started;
    const { driver, accelerator, version } = machines.driver.platform;
    const data = { host, driver, accelerator, version, reason };
    if (!lease.lost.aborted) await this.#publishOrdered({ kind: 'host.joined', data });
    this.#onJoined();
    return period.ended.finally(() => (this.#period = undefined));
  }

  async #stayDrained(lease: Lease): Promise<Endings> {
    await this.#publishOrdered({ kind: 'host.left', data: { host: this.deps.hostId, reason: 'drained' } });
    addAbortListener(lease.lost, this.#doorbell.ring);
    while (this.#orderedGraceMs !== undefined && !lease.lost.aborted && !this.deps.signal.aborted) {
      this.#doorbell.reset();
      await this.#doorbell.wait(Infinity);
    }
    return new Map();
  }

  /** A host that still owns a VM lets its lease run out, so it has until then to restart and keep the VM. */
  async #leave(lease: Lease, endings: Endings): Promise<Endings> {
    const { bus, hostId: host, log } = this.deps;
    const ownsNoVm = [...endings.values()].every((ending) => ending !== 'awake' && ending !== 'asleep');
    try {
      await lease.end(ownsNoVm ? 'stopped' : undefined);
      if (ownsNoVm)
        await publishHostEvent(bus, host, { kind: 'host.left', data: { host, reason: 'stopped' } });
    } catch (error) {
      log.warn({ err: error }, 'The host could not say that it has stopped, and will be taken for lost.');
    }
    return endings;
  }

  readonly #describe = (): HostDescription => {
    const { hostId: id, labels, machines, memory } = this.deps;
    const { driver } = machines.driver.platform;
    const vms = this.actors.length;
    return { id, hostname: hostname(), labels, driver, memoryMib: memory.totalMib, ...memory.spare, vms };
  };

  #publishOrdered(draft: EventDraft): Promise<void> {
    const sender = this.#orderedBy;
    this.#orderedBy = undefined;
    return publishHostEvent(this.deps.bus, this.deps.hostId, draft, { sender });
  }
}
