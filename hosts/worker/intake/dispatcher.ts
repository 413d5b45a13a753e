import { z } from 'zod';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { Name } from '../../../schemas/values/names.js';
import type { Bus } from '../../../src/bus/bus.js';
import { request, serve } from '../../../src/bus/connection/rpc.js';
import { subjects } from '../../../src/bus/streams/subjects.js';
import { Actor, type Ending } from '../vm/actor.js';
import { Ledger } from '../vm/owned-record.js';
import type { Services } from '../services.js';

const Nudge = z.object({ vm: Name });
const Nudged = z.object({ ok: z.literal(true), attended: z.boolean() });
const NUDGE_TIMEOUT_MS = 1000;

/** A worker on a copy of a running host's data folder would take that host's VMs for lost ones of its own. */
export async function assertNoTwin(bus: Bus, hostId: string): Promise<void> {
  const answer = await request(bus, subjects.nudge(hostId), {}, Nudged, NUDGE_TIMEOUT_MS).catch(
    (error: unknown) => error,
  );
  // It names no VM, so a worker that hears it refuses it.
  if (!hasCode(answer, 'invalid_request')) return;
  throw new TorporError(
    'conflict',
    `Another worker is serving as ${hostId}, so this data folder is a copy. Start this host on an empty one.`,
  );
}

/** Sees to it that each VM with work has exactly one actor, on this host or on its owner. */
export class Dispatcher {
  readonly actors = new Set<Actor>();
  /** An actor, or the claim that will give one or name the host to ask. */
  readonly #entries = new Map<string, Promise<Actor | string>>();
  /** Hosts that did not answer. To wait for each nudge of theirs would hold up the arrivals of other VMs. */
  readonly #silentUntilMs = new Map<string, number>();

  constructor(private readonly services: Services) {
    serve(services.bus, subjects.nudge(services.hostId), Nudge, async ({ vm }) => ({
      ok: true,
      attended: (await this.#attendHere(vm, { prefersCached: false })) === true,
    }));
  }

  /**
   * True once whatever is in the VM's lanes now cannot be forgotten: an owner is in the record, and will
   * look at the lanes again before it lets go.
   */
  async attend(vm: string): Promise<boolean> {
    let asked: string | undefined;
    for (const prefersCached of [true, false]) {
      const here = await this.#attendHere(vm, { prefersCached });
      if (typeof here === 'boolean') return here;
      if (here !== asked && (await this.#nudge(here, vm))) return true;
      asked = here;
    }
    return false;
  }

  /** Call once the host is stopping. Gives how each VM was left. */
  async drained(): Promise<Map<string, Ending>> {
    const endings = new Map<string, Ending>();
    for (const [vm, entry] of [...this.#entries]) {
      const actor = await entry.catch(() => undefined);
      if (actor instanceof Actor) endings.set(vm, await actor.ended);
    }
    return endings;
  }

  async #nudge(host: string, vm: string): Promise<boolean> {
    if (performance.now() < (this.#silentUntilMs.get(host) ?? 0)) return false;
    this.#silentUntilMs.delete(host);
    try {
      return (await request(this.services.bus, subjects.nudge(host), { vm }, Nudged, NUDGE_TIMEOUT_MS))
        .attended;
    } catch (error) {
      if (!hasCode(error, 'no_host', 'timeout')) throw error;
      if (hasCode(error, 'timeout')) this.#silentUntilMs.set(host, performance.now() + NUDGE_TIMEOUT_MS);
      return false;
    }
  }

  /** Gives another host's id if that is the one to ask. */
  async #attendHere(vm: string, options: { prefersCached: boolean }): Promise<boolean | string> {
    for (;;) {
      const entry = this.#entries.get(vm);
      if (!entry && this.services.stopping.aborted) return false;
      const actor = await (entry ?? this.#claim(vm, options));
      if (typeof actor === 'string') return actor;
      if (actor.nudge()) return true;
      await actor.ended;
    }
  }

  #claim(vm: string, options: { prefersCached: boolean }): Promise<Actor | string> {
    const entry = Ledger.claim(this.services, vm, options).then((ledger) =>
      ledger instanceof Ledger ? new Actor(this.services, ledger) : ledger,
    );
    this.#entries.set(vm, entry);
    const forget = (): boolean => this.#entries.delete(vm);
    entry
      .then((actor) => {
        if (typeof actor === 'string') return forget();
        this.actors.add(actor);
        return actor.ended.then((ending) => {
          forget();
          this.actors.delete(actor);
          // If a fenced VM's record was only set back, as by a bus that lost its tail, it is still this host's.
          return (ending === 'fenced' || ending === 'moved') && this.attend(vm).catch(() => false);
        });
      }, forget)
      .catch((error: unknown) => {
        this.services.log.error({ err: error, vm }, 'An actor failed.');
      });
    return entry;
  }
}
