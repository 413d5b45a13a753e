// A host's life in its fleet: it serves, is drained and resumed, or loses its lease and joins again.
import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import { durationMs } from '../../../schemas/values/duration.js';
import { hasCode } from '../../../schemas/errors.js';
import type { EventDraft } from '../../../schemas/events/events.js';
import { type Host, HostOrder } from '../../../schemas/records/hosts.js';
import type { Bus } from '../../../src/bus/bus.js';
import { publishEvent } from '../../../src/bus/repositories/events.js';
import { serve } from '../../../src/bus/connection/rpc.js';
import { subjects } from '../../../src/bus/streams/subjects.js';
import { findMismatch } from '../../../src/bus/streams/version.js';
import { toCloudEvent } from '../../../src/lifecycle/cloud-event.js';
import { Alarm } from '../vm/alarm.js';
import type { Equipment } from '../services.js';
import { Lease } from './lease.js';
import { type Endings, Term, whenAborted } from './term.js';

const ORDERED_GRACE = '5m';

interface Membership {
  /** The lease's own connection. */
  bus: Bus;
  /** Makes the host move its VMs and stop. */
  signal: AbortSignal;
  /** For work in progress then. */
  graceMs: number;
  /** Why it has its driver. */
  reason: string;
}

export class Member {
  term: Term | undefined;
  /** Settles once it serves, and has published `host.joined`. */
  readonly joined: Promise<void>;
  /** Settles after the signal, with how each VM was left. */
  readonly stopped: Promise<Endings>;
  readonly #alarm = new Alarm();
  /** While it has an order to drain. */
  #orderedGraceMs: number | undefined;
  #onJoined!: () => void;

  constructor(
    private readonly equipment: Equipment,
    private readonly membership: Membership,
  ) {
    const { bus, signal } = membership;
    serve(bus, subjects.liveHost(equipment.hostId), HostOrder, (order) => {
      this.#orderedGraceMs = order.op === 'drain' ? durationMs(order.grace ?? ORDERED_GRACE) : undefined;
      this.#passOnDrain();
      this.#alarm.ring();
      return Promise.resolve({ ok: true });
    });
    whenAborted(signal, () => {
      bus.stopWaiting();
      this.#passOnDrain();
      this.#alarm.ring();
    });
    const joined = new Promise<void>((resolve) => (this.#onJoined = resolve));
    this.stopped = this.#run();
    this.joined = Promise.race([joined, this.stopped.then(() => undefined)]);
  }

  #passOnDrain(): void {
    const { signal, graceMs } = this.membership;
    const dueGraceMs = signal.aborted ? graceMs : this.#orderedGraceMs;
    if (dueGraceMs !== undefined) this.term?.drain(dueGraceMs, { mayLeave: signal.aborted });
  }

  async #run(): Promise<Endings> {
    const { log } = this.equipment;
    const { bus, signal } = this.membership;
    for (;;) {
      const isDrained = this.#orderedGraceMs !== undefined;
      const lease = await this.#join(isDrained ? 'drained' : 'serving');
      const endings = await (isDrained ? this.#rest(lease) : this.#serve(lease)).catch(
        async (error: unknown) => {
          await Promise.all([bus.close(), lease.end()]);
          throw error;
        },
      );
      if (lease.lost.aborted && hasCode(lease.lost.reason, 'conflict')) throw lease.lost.reason;
      if (lease.lost.aborted)
        log.error('The lease ran out, and other hosts take over. The machines here are ended.');
      if (signal.aborted) return this.#leave(lease, endings);
      await lease.end();
    }
  }

  /** The bus may have been migrated while this host had no lease. No migration begins while it has one. */
  async #join(state: Host['state']): Promise<Lease> {
    const { ensureStreams, leaseMs, watchdog } = this.equipment;
    const { bus } = this.membership;
    for (;;) {
      const lease = await Lease.join({ bus, watchdog, leaseMs, describe: this.#describe }, state);
      if (!(await findMismatch(bus))) return lease;
      await lease.end();
      await ensureStreams(bus);
    }
  }

  async #serve(lease: Lease): Promise<Endings> {
    const { hostId: host, machines } = this.equipment;
    const { reason } = this.membership;
    const term = (this.term = new Term(this.equipment, lease));
    this.#passOnDrain();
    await term.started;
    const { driver, accelerator, version } = machines.driver.platform;
    if (!lease.lost.aborted)
      await this.#tell({ kind: 'host.joined', data: { host, driver, accelerator, version, reason } });
    this.#onJoined();
    return term.ended.finally(() => (this.term = undefined));
  }

  async #rest(lease: Lease): Promise<Endings> {
    await this.#tell({ kind: 'host.left', data: { host: this.equipment.hostId, reason: 'drained' } });
    whenAborted(lease.lost, this.#alarm.ring);
    while (this.#orderedGraceMs !== undefined && !lease.lost.aborted && !this.membership.signal.aborted) {
      this.#alarm.reset();
      await this.#alarm.wait(Infinity);
    }
    return new Map();
  }

  /** A host that keeps a VM lets its lease run out, so that it has that long to come back for it. */
  async #leave(lease: Lease, endings: Endings): Promise<Endings> {
    const keepsNone = [...endings.values()].every((ending) => ending !== 'awake' && ending !== 'asleep');
    try {
      await lease.end(keepsNone ? 'stopped' : undefined);
      if (keepsNone)
        await this.#tell({ kind: 'host.left', data: { host: this.equipment.hostId, reason: 'stopped' } });
    } catch (error) {
      this.equipment.log.warn(
        { err: error },
        'The host could not say that it has stopped, and will be taken for lost.',
      );
    }
    return endings;
  }

  readonly #describe = (): Omit<Host, 'state' | 'leaseMs' | 'updatedAt'> => {
    const { hostId, labels, machines, room } = this.equipment;
    return {
      ...{ id: hostId, hostname: hostname(), labels, driver: machines.driver.platform.driver },
      ...{ memoryMib: room.totalMib, ...room.spare, vms: this.term?.dispatcher?.actors.size ?? 0 },
    };
  };

  #tell(draft: EventDraft): Promise<void> {
    const { hostId } = this.equipment;
    const envelope = {
      id: randomUUID(),
      source: `/torpor/hosts/${hostId}`,
      subject: hostId,
      time: new Date(),
    };
    return publishEvent(this.membership.bus, toCloudEvent(draft, envelope));
  }
}
