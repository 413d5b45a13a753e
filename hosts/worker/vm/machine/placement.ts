import { type ErrorBody, hasCode, TorporError } from '../../../../schemas/errors.js';
import type { HostRecord, HostRequirements, Offer } from '../../../../schemas/records/hosts.js';
import type { Options } from '../../../../schemas/values/options.js';
import type { Origin } from '../../../../src/lifecycle/origin.js';
import { grownFor } from '../../../../src/lifecycle/transitions/replacement.js';
import { labelOrSizeRefusal, refusalOf } from '../../fleet/offers.js';
import { requirementsOf } from '../../machines/machines.js';
import { machineMemoryMib } from '../../templates/boot.js';
import type { ActorServices, BusWith } from '../actor-services.js';

const OFFER_TIMEOUT_MS = 1000;
/** A command is refused after waiting this long for memory, as it holds up the commands behind it. */
const COMMAND_WAIT_MS = 60_000;

/** The VM cannot start here now. What asked for it stays in its lane, and the actor's loop moves the VM or waits. */
export type Unplaced =
  | { do: 'move'; host: string }
  /** `soon`: once idle VMs are evicted. `ever`: once busy VMs go idle. `never`: no host that serves now can run it. */
  | { do: 'wait'; until: 'soon' | 'ever' | 'never'; reason: ErrorBody }
  /** The snapshot that it starts from is still being stored. */
  | { do: 'wait'; until: 'stored'; reason: ErrorBody };

export type PlacementDeps = BusWith<'live'> &
  Pick<
    ActorServices,
    'doorbell' | 'labels' | 'machines' | 'networks' | 'peers' | 'record' | 'memory' | 'snapshots'
  >;

/** Finds room for a VM, in this order: free here, free elsewhere, by eviction here, by eviction elsewhere, or in a queue. */
export class Placement {
  /** The workers that have refused the VM, each with what it was asked for. */
  readonly #refusals = new Set<string>();
  #waitingSinceMs: number | undefined;

  constructor(private readonly deps: PlacementDeps) {}

  /**
   * Reserves memory here and gives undefined, or else queues the VM and offers it to other hosts. Without `digest`, any
   * host's kind of machine will do.
   */
  async secure(options: Options, digest: string | undefined): Promise<Unplaced | undefined> {
    const { peers, memory } = this.deps;
    const needs = await this.#requirementsFor(options, digest);
    const refusal = refusalOf(this.deps, needs);
    if (refusal) memory.leave(needs.vm);
    const here = refusal
      ? 'never'
      : memory.reserveOrQueue(needs.vm, needs.memoryMib, this.deps.doorbell.ring);
    if (here === 'now') return undefined;

    // A host that has only just joined may be able to run the VM.
    if (this.#waitingSinceMs === undefined) await peers.catchUp();
    this.#waitingSinceMs ??= performance.now();
    // Other hosts are asked only for a better offer than this host's own, best first.
    const rounds = ({ soon: ['now'], ever: ['now', 'soon'], never: ['now', 'soon', 'ever'] } as const)[here];
    const { liveVm: vm, value } = this.deps.record;
    // A VM cannot move until its latest snapshot and those of its forks are stored, as only this host has them.
    for (const when of !value.forking && vm?.local.digest === vm?.stored.digest ? rounds : []) {
      const host = await this.#offer({ ...needs, when });
      if (host !== undefined) return { do: 'move', host };
    }
    memory.balance();
    const message = `No host has ${needs.memoryMib} MiB for it, and it waits until other VMs are idle. Add a host to wait less.`;
    const until = here === 'never' && this.#candidates(needs).length > 0 ? 'ever' : here;
    return { do: 'wait', until, reason: refusal ?? new TorporError('no_room', message).toJSON() };
  }

  /** Reserves memory here if that needs no eviction. Otherwise the VM does not join the queue. */
  async reserveIfFree(options: Options, digest: string): Promise<boolean> {
    const { doorbell, memory } = this.deps;
    const needs = await this.#requirementsFor(options, digest);
    const isFree =
      !refusalOf(this.deps, needs) &&
      memory.reserveOrQueue(needs.vm, needs.memoryMib, doorbell.ring) === 'now';
    if (!isFree) memory.leave(needs.vm);
    return isFree;
  }

  /** The error for a command that found no place, once it has waited enough. Undefined while it is to go on waiting. */
  refusalFor(plan: Unplaced, isDeleteQueued: boolean): TorporError | undefined {
    if (plan.do === 'move' || plan.until === 'soon') return undefined;
    if (plan.until === 'stored') return isDeleteQueued ? new TorporError(plan.reason) : undefined;
    const waitedMs = performance.now() - (this.#waitingSinceMs ?? Infinity);
    const isOver = plan.until === 'never' || isDeleteQueued || waitedMs > COMMAND_WAIT_MS;
    return isOver ? new TorporError(plan.reason) : undefined;
  }

  /** Counts the running machine against the host's memory. */
  occupy({ memoryMib }: Options): void {
    this.#waitingSinceMs = undefined;
    this.deps.memory.occupy(this.deps.record.name, machineMemoryMib(memoryMib), this.deps.doorbell.ring);
  }

  /** Like `secure`, for a VM that is about to continue from `origin`, and may be running now. */
  async secureForReplacement(
    origin: Pick<Origin, 'options'>,
    digest: string | undefined,
    isRunning: boolean,
  ): Promise<Unplaced | undefined> {
    const before = this.deps.record.vm.options;
    const options = grownFor(before, origin);
    if (!isRunning) return this.secure(options, digest);
    if (options.memoryMib > before.memoryMib) this.assertMayGrow(before, options);
    return undefined;
  }

  /** Checks that a running VM can grow. Idle VMs count as room, as they are evicted if it needs their memory. */
  assertMayGrow(before: Options, after: Options): void {
    const { freeMib, idleMib } = this.deps.memory.spare;
    if (machineMemoryMib(after.memoryMib) - machineMemoryMib(before.memoryMib) <= freeMib + idleMib) return;
    const message = 'Its host has no room for that. Evict it first, and it wakes where there is.';
    throw new TorporError('no_room', message);
  }

  leave(): void {
    this.deps.memory.leave(this.deps.record.name);
  }

  async #requirementsFor(options: Options, digest: string | undefined): Promise<HostRequirements> {
    const { snapshots, record } = this.deps;
    const { memoryMib, hostLabels = {}, network } = options;
    // If the manifest cannot be read, the restore will say why.
    const manifest = digest && (await snapshots.manifest(digest).catch(() => undefined));
    const snapshot = manifest ? requirementsOf({ digest, manifest }) : undefined;
    return { vm: record.name, memoryMib: machineMemoryMib(memoryMib), hostLabels, network, snapshot };
  }

  #candidates(needs: HostRequirements): HostRecord[] {
    return this.deps.peers.all
      .map(({ value }) => value)
      .filter((host) => host.state === 'serving' && !labelOrSizeRefusal(host, needs))
      .filter((host) => !this.#refusals.has(refusalKey(host, needs)))
      .sort((a, b) => b.freeMib - a.freeMib);
  }

  /** Offers the VM to other hosts. Gives the one that has taken it, which keeps room for it. */
  async #offer(offer: Offer): Promise<string | undefined> {
    for (const host of this.#candidates(offer)) {
      const availableMib = { now: host.freeMib, soon: host.freeMib + host.idleMib, ever: Infinity }[
        offer.when
      ];
      if (offer.memoryMib > availableMib) continue;
      // The memory counts as taken until the host's next renewal, so a long queue asks for no more than there may be.
      if (offer.when === 'now') host.freeMib -= offer.memoryMib;
      else host.idleMib -= offer.memoryMib;
      const answer = await this.deps.bus.live
        .offer(host.id)
        .request(offer, OFFER_TIMEOUT_MS)
        .catch((error: unknown) => {
          if (!hasCode(error, 'no_host', 'timeout')) throw error;
        });
      if (answer?.isTaken) return host.id;
      if (answer?.refusal) this.#refusals.add(refusalKey(host, offer));
    }
    return undefined;
  }
}

function refusalKey({ worker }: HostRecord, { network, snapshot }: HostRequirements): string {
  return JSON.stringify([worker, network, snapshot?.digest]);
}
