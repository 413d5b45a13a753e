// What the VMM and the guest need by themselves: no bus, store, worker or network.
import { TorporError } from '../../../schemas/errors.js';
import { DEFAULT_OPTIONS } from '../../../schemas/values/options.js';
import { QUIET } from '../../../schemas/guest/agent-requests.js';
import { ensureImage } from '../../image/image.js';
import { DEFAULT_MAX_MEMORY_MIB, shapeFor, withBootedGuest } from '../../worker/templates/boot.js';
import { Guest, newToken } from '../../worker/machines/guest.js';
import { load } from '../../worker/machines/machines.js';
import type { Restorable } from '../../worker/snapshots/snapshots.js';
import type { Rig, Sleeper } from './rig.js';

const TURN_TIMEOUT_MS = 300_000;

/** Machines that no host knows of. */
export class Bare {
  readonly folders: string[] = [];
  readonly #starts: Promise<Guest>[] = [];

  private constructor(private readonly rig: Rig) {}

  /** They end when `use` does. */
  static async during<T>(rig: Rig, use: (bare: Bare) => Promise<T>): Promise<T> {
    const bare = new Bare(rig);
    try {
      return await use(bare);
    } finally {
      for (const start of await Promise.allSettled(bare.#starts))
        if (start.status === 'fulfilled') await start.value.kill();
    }
  }

  /** Its agent is still frozen. */
  async restore(restorable: Restorable): Promise<Guest> {
    const folder = this.rig.newFolder();
    this.folders.push(folder);
    const start = load(this.rig.driver, folder, restorable).then((machine) => new Guest(machine));
    this.#starts.push(start);
    const guest = await start;
    await guest.resume();
    return guest;
  }

  /** The calls that a worker makes, up to the agent's answer. */
  async wake({ vm, restorable }: Sleeper, name: string): Promise<void> {
    const guest = await this.restore(restorable);
    const generation = { token: newToken(), counter: (vm.generation?.counter ?? 0) + 1 };
    await guest.announce({
      vm: name,
      generation,
      reason: 'wake',
      secrets: {},
      cancelTurn: false,
      keepExecs: [],
    });
    const { command, env, memoryMib } = vm.options;
    const thawed = guest.thaw({ agent: { id: vm.agent ?? '', command: command ?? [] }, env, memoryMib });
    // It is answered when the agent has news, or fails when the machine is killed.
    guest.link.request('poll', { afterRef: 0, logFrom: 0, seen: QUIET }).catch(() => undefined);
    await Promise.all([thawed, ask(guest)]);
  }
}

/** Boots the template's image, starts the agent and gets its first reply. */
export async function timeColdBoot(rig: Rig): Promise<number> {
  const { command, signal } = rig.setting;
  const image = await ensureImage(() => undefined, signal);
  const shape = shapeFor(DEFAULT_MAX_MEMORY_MIB);
  const startMs = performance.now();
  return withBootedGuest(
    { driver: rig.driver, image, signal, folder: rig.newFolder(), shape },
    async (guest) => {
      await guest.thaw({ agent: { id: 'bench', command }, env: {}, memoryMib: DEFAULT_OPTIONS.memoryMib });
      await ask(guest);
      return performance.now() - startMs;
    },
  );
}

async function ask(guest: Guest): Promise<void> {
  const id = newToken();
  const message = { key: id, id, attempt: 1, headers: [], body: btoa('ping'), timeoutMs: TURN_TIMEOUT_MS };
  const outcome = await guest.deliver(message);
  if (outcome.kind === 'failure') throw new TorporError(outcome.code, outcome.message);
}
