import { hasCode, TorporError } from '../../../../schemas/errors.js';
import { type HostRecord, type Needs, type Offer, OfferAnswer } from '../../../../schemas/records/hosts.js';
import type { Options } from '../../../../schemas/values/options.js';
import { request } from '../../../../src/bus/connection/rpc.js';
import { subjects } from '../../../../src/bus/streams/subjects.js';
import { liveVm } from '../../../../src/lifecycle/transitions/change.js';
import { machineMemoryMib } from '../../templates/boot.js';
import { misfit, refusalOf } from '../../fleet/offers.js';
import { requirementsOf } from '../../machines/machines.js';
import type { Services } from '../../services.js';
import type { Alarm } from '../alarm.js';
import type { Ledger } from '../owned-record.js';
import { UnplacedError } from './unplaced.js';

const OFFER_TIMEOUT_MS = 1000;
/** A command that waits for room holds up those behind it. */
const COMMAND_WAIT_MS = 60_000;

/** Finds room for a VM: free here, free elsewhere, by eviction here, by eviction elsewhere, or in a queue. */
export class Placement {
  /** Workers that cannot run it, with what they were asked for. */
  readonly #refusals = new Set<string>();
  #waitingSinceMs: number | undefined;

  constructor(
    private readonly services: Services,
    private readonly ledger: Ledger,
    private readonly alarm: Alarm,
  ) {}

  /** Throws an `UnplacedError` unless a machine may start here now. Without `digest`, any host's kind of machine will do. */
  async secure(options: Options, digest: string | undefined): Promise<void> {
    const { peers, room } = this.services;
    const needs = await this.#needsOf(options, digest);
    const refusal = refusalOf(this.services, needs);
    if (refusal) room.leave(needs.vm);
    const here = refusal ? 'never' : room.ask(needs.vm, needs.memoryMib, this.alarm.ring);
    if (here === 'now') return;

    // A host that has only just joined may be the one.
    if (refusal && this.#waitingSinceMs === undefined) await peers.look();
    this.#waitingSinceMs ??= performance.now();
    const rounds = ({ soon: ['now'], ever: ['now', 'soon'], never: ['now', 'soon', 'ever'] } as const)[here];
    const vm = liveVm(this.ledger.record);
    // Only this host has a snapshot that is not stored.
    for (const when of vm?.local.digest === vm?.stored.digest ? rounds : []) {
      const host = await this.#offer({ ...needs, when });
      if (host !== undefined) throw new UnplacedError({ do: 'move', host });
    }
    room.balance();
    const full = new TorporError(
      'no_room',
      `No host has ${needs.memoryMib} MiB for it, and it waits until other VMs are idle. Add a host to wait less.`,
    );
    const until = here === 'never' && this.#candidates(needs).length > 0 ? 'ever' : here;
    throw new UnplacedError({ do: 'wait', until, reason: refusal ?? full.toJSON() });
  }

  /** Why a command that met this is refused, once it has waited enough. */
  refusalFor({ plan }: UnplacedError, isDeleteQueued: boolean): TorporError | undefined {
    if (plan.do === 'move' || plan.until === 'soon') return undefined;
    const isOver =
      plan.until === 'never' ||
      isDeleteQueued ||
      performance.now() - (this.#waitingSinceMs ?? Infinity) > COMMAND_WAIT_MS;
    return isOver ? new TorporError(plan.reason) : undefined;
  }

  /** Has the room count the machine that runs. */
  occupy({ memoryMib }: Options): void {
    this.#waitingSinceMs = undefined;
    this.services.room.occupy(this.ledger.name, machineMemoryMib(memoryMib), this.alarm.ring);
  }

  /** For a VM that is about to have these options on another snapshot, whether it runs or not. */
  async secureInstead(options: Options, digest: string | undefined, isRunning: boolean): Promise<void> {
    const before = this.ledger.vm.options;
    if (!isRunning) await this.secure(options, digest);
    else if (options.memoryMib > before.memoryMib) this.assertMayGrow(before, options);
  }

  /** For a running VM. Idle ones are evicted if it needs their memory. */
  assertMayGrow(before: Options, after: Options): void {
    const { freeMib, idleMib } = this.services.room.spare;
    if (machineMemoryMib(after.memoryMib) - machineMemoryMib(before.memoryMib) <= freeMib + idleMib) return;
    throw new TorporError(
      'no_room',
      'Its host has no room for that. Evict it first, and it wakes where there is.',
    );
  }

  leave(): void {
    this.services.room.leave(this.ledger.name);
  }

  async #needsOf(
    { memoryMib, hostLabels = {}, network }: Options,
    digest: string | undefined,
  ): Promise<Needs> {
    // If it cannot be read, the restore will say why.
    const manifest =
      digest === undefined
        ? undefined
        : await this.services.snapshots.manifest(digest).catch(() => undefined);
    const snapshot = manifest && digest !== undefined ? requirementsOf({ digest, manifest }) : undefined;
    return { vm: this.ledger.name, memoryMib: machineMemoryMib(memoryMib), hostLabels, network, snapshot };
  }

  #candidates(needs: Needs): HostRecord[] {
    return this.services.peers.all
      .map(({ value }) => value)
      .filter(
        (host) =>
          host.state === 'serving' && !misfit(host, needs) && !this.#refusals.has(refusalKey(host, needs)),
      )
      .sort((a, b) => b.freeMib - a.freeMib);
  }

  /** Gives the host that has taken it, and keeps room for it. */
  async #offer(offer: Offer): Promise<string | undefined> {
    for (const host of this.#candidates(offer)) {
      if (
        offer.memoryMib > { now: host.freeMib, soon: host.freeMib + host.idleMib, ever: Infinity }[offer.when]
      )
        continue;
      // Until its next renewal says otherwise. A long queue then asks for no more than there may be.
      if (offer.when === 'now') host.freeMib -= offer.memoryMib;
      else host.idleMib -= offer.memoryMib;
      const answer = await request(
        this.services.bus,
        subjects.offer(host.id),
        offer,
        OfferAnswer,
        OFFER_TIMEOUT_MS,
      ).catch((error: unknown) => {
        if (!hasCode(error, 'no_host', 'timeout')) throw error;
      });
      if (answer?.isTaken) return host.id;
      if (answer?.refusal) this.#refusals.add(refusalKey(host, offer));
    }
    return undefined;
  }
}

function refusalKey({ worker }: HostRecord, { network, snapshot }: Needs): string {
  return JSON.stringify([worker, network, snapshot?.digest]);
}
