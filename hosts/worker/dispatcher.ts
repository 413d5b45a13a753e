import { z } from 'zod';
import { hasCode } from '../../schemas/errors.js';
import { Name } from '../../schemas/names.js';
import { request, serve } from '../../src/bus/rpc.js';
import { subjects } from '../../src/bus/subjects.js';
import { Actor, type Ending } from './actor/actor.js';
import { Ledger } from './actor/ledger.js';
import type { Services } from './services.js';

const Nudge = z.object({ vm: Name });
const Nudged = z.object({ ok: z.literal(true), attended: z.boolean() });
const NUDGE_TIMEOUT_MS = 1000;

/** Sees to it that each VM with work has exactly one actor, on this host or on its owner. */
export class Dispatcher {
  readonly #services: Services;
  /** An actor, or the claim that will give one or name the owner. */
  readonly #entries = new Map<string, Promise<Actor | string>>();

  constructor(services: Services) {
    this.#services = services;
    serve(services.bus, subjects.nudge(services.hostId), Nudge, async ({ vm }) => ({
      ok: true,
      attended: (await this.#attendHere(vm)) === true,
    }));
  }

  /**
   * True once whatever is in the VM's lanes now cannot be forgotten: an owner is in the record, and will
   * look at the lanes again before it lets go.
   */
  async attend(vm: string): Promise<boolean> {
    const here = await this.#attendHere(vm);
    if (typeof here === 'boolean') return here;
    try {
      return (await request(this.#services.bus, subjects.nudge(here), { vm }, Nudged, NUDGE_TIMEOUT_MS))
        .attended;
    } catch (error) {
      if (hasCode(error, 'no_host', 'timeout')) return false;
      throw error;
    }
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

  /** Gives the owner's id if that is another host. */
  async #attendHere(vm: string): Promise<boolean | string> {
    while (!this.#services.stopping.aborted) {
      const actor = await (this.#entries.get(vm) ?? this.#claim(vm));
      if (typeof actor === 'string') return actor;
      if (actor.nudge()) return true;
      await actor.ended;
    }
    return false;
  }

  #claim(vm: string): Promise<Actor | string> {
    const entry = Ledger.claim(this.#services, vm).then((ledger) =>
      ledger instanceof Ledger ? new Actor(this.#services, ledger) : ledger,
    );
    this.#entries.set(vm, entry);
    const forget = (): boolean => this.#entries.delete(vm);
    entry
      .then((actor) => {
        if (typeof actor === 'string') return forget();
        return actor.ended.then((ending) => {
          forget();
          // If the record was only set back, as by a bus that lost its tail, the VM is still this host's.
          return ending === 'fenced' && this.attend(vm).catch(() => false);
        });
      }, forget)
      .catch((error: unknown) => {
        this.#services.log.error({ err: error, vm }, 'An actor failed.');
      });
    return entry;
  }
}
