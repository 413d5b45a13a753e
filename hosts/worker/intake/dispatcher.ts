import { hasCode, TorporError } from '../../../schemas/errors.js';
import type { Bus } from '../../../src/bus/bus.js';
import type { Actor, Ending } from '../vm/actor.js';
import type { ClaimOptions } from '../vm/owned-record.js';
import type { Services } from '../services.js';

/** How each VM was left when its host stopped serving. */
export type Endings = Map<string, Ending>;

/** Claims a VM and starts its actor, or returns the host to ask: its owner or, if `prefersCached`, its last host. */
type Claim = (vm: string, options: ClaimOptions) => Promise<Actor | string>;

/** A nudge asks another host to look at a VM's lanes. */
const NUDGE_TIMEOUT_MS = 1000;

/** Throws if a worker with this id is running. A second one, on a copied data folder, would take over its VMs. */
export async function assertHostIdUnused(bus: Pick<Bus, 'live'>, hostId: string): Promise<void> {
  if (!(await bus.live.hasWorker(hostId, NUDGE_TIMEOUT_MS))) return;
  throw new TorporError(
    'conflict',
    `Another worker is serving as ${hostId}, so this data folder is a copy. Start this host on an empty one.`,
  );
}

/** Makes sure that each VM with work has exactly one actor, on this host or on its owner. */
export class Dispatcher {
  readonly actors = new Set<Actor>();
  /** For each VM, the result of its claim, which may still be in progress. */
  readonly #claims = new Map<string, Promise<Actor | string>>();
  /** A host whose nudge timed out gets no nudges until this time, as more time-outs would delay other VMs' arrivals. */
  readonly #silentUntilMs = new Map<string, number>();

  constructor(
    private readonly deps: Pick<Services, 'bus' | 'hostId' | 'log' | 'stopping'>,
    private readonly claim: Claim,
  ) {
    deps.bus.live.nudge(deps.hostId).serve(async ({ vm }) => ({
      ok: true,
      attended: (await this.#ensureOwnerHere(vm, { prefersCached: false })) === true,
    }));
  }

  /**
   * Returns true once nothing that is now in the VM's lanes can be forgotten: the record names an owner, which will
   * look at the lanes again before it releases the VM.
   */
  async ensureOwner(vm: string, { isForMessage = false } = {}): Promise<boolean> {
    let nudgedHost: string | undefined;
    // The VM's last host gets the first chance, because it probably has the snapshot cached.
    for (const prefersCached of [true, false]) {
      const doneOrHost = await this.#ensureOwnerHere(vm, { prefersCached, isForMessage });
      if (typeof doneOrHost === 'boolean') return doneOrHost;
      if (doneOrHost !== nudgedHost && (await this.#nudge(doneOrHost, vm))) return true;
      nudgedHost = doneOrHost;
    }
    return false;
  }

  /** Whether this host has an actor for the VM, or is claiming it. */
  isAttending(vm: string): boolean {
    return this.#claims.has(vm);
  }

  /** Gives the VM's actor here, after a claim if need be, or else the host to ask. A stopping host claims nothing. */
  async actorFor(vm: string, options: ClaimOptions): Promise<Actor | string | undefined> {
    for (;;) {
      const entry = this.#claims.get(vm);
      if (!entry && this.deps.stopping.aborted) return undefined;
      const actor = await (entry ?? this.#startClaim(vm, options));
      if (typeof actor === 'string' || !actor.isEnding) return actor;
      await actor.ended;
    }
  }

  /** Waits for every actor to end. Call it once the host is stopping. */
  async drained(): Promise<Endings> {
    const endings: Endings = new Map();
    for (const [vm, entry] of [...this.#claims]) {
      const actor = await entry.catch(() => undefined);
      if (typeof actor === 'object') endings.set(vm, await actor.ended);
    }
    return endings;
  }

  async #nudge(host: string, vm: string): Promise<boolean> {
    if (performance.now() < (this.#silentUntilMs.get(host) ?? 0)) return false;
    this.#silentUntilMs.delete(host);
    try {
      return (await this.deps.bus.live.nudge(host).request({ vm }, NUDGE_TIMEOUT_MS)).attended;
    } catch (error) {
      if (!hasCode(error, 'no_host', 'timeout')) throw error;
      if (hasCode(error, 'timeout')) this.#silentUntilMs.set(host, performance.now() + NUDGE_TIMEOUT_MS);
      return false;
    }
  }

  /** Like `ensureOwner`, but returns another host's id instead of nudging that host. */
  async #ensureOwnerHere(vm: string, options: ClaimOptions): Promise<boolean | string> {
    for (;;) {
      const actor = await this.actorFor(vm, options);
      if (typeof actor !== 'object') return actor ?? false;
      if (actor.nudge()) return true;
    }
  }

  #startClaim(vm: string, options: ClaimOptions): Promise<Actor | string> {
    const entry = this.claim(vm, options);
    this.#claims.set(vm, entry);
    const forget = (): boolean => this.#claims.delete(vm);
    entry
      .then((actor) => {
        if (typeof actor === 'string') return forget();
        this.actors.add(actor);
        return actor.ended.then((ending) => {
          forget();
          this.actors.delete(actor);
          // A moved VM needs its next owner. A fenced one (its record changed under the actor) may still be this host's,
          // if the bus only lost its latest writes.
          return (ending === 'fenced' || ending === 'moved') && this.ensureOwner(vm).catch(() => false);
        });
      }, forget)
      .catch((error: unknown) => {
        this.deps.log.error({ err: error, vm }, 'An actor failed.');
      });
    return entry;
  }
}
