import { mkdir, readdir, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { diskFull, TorporError, toTorporError } from '../../schemas/errors.js';
import { MIB } from '../../schemas/limits.js';
import { PROTOCOL_VERSION } from '../channel/protocol.js';
import type { Driver, Machine } from '../drivers/driver.js';
import type { Journal } from '../journal/journal.js';
import { layerOf } from '../snapshots/local.js';
import { Guest } from './guest.js';
import type { Restorable } from './snapshots.js';

const NEARLY_FULL_BYTES = MIB;

/** This host's VMM processes. Each is known by the token of the generation that it runs. */
export class Machines {
  readonly driver: Driver;
  readonly #root: string;
  readonly #journal: Journal;
  readonly #log: Logger;

  constructor(root: string, driver: Driver, journal: Journal, log: Logger) {
    this.driver = driver;
    this.#root = root;
    this.#journal = journal;
    this.#log = log;
  }

  folderOf(token: string): string {
    return join(this.#root, token);
  }

  /** Ends each machine that an earlier worker left, unless `isCurrent` says that its VM's record still names it. */
  async sweep(isCurrent: (vm: string, token: string) => Promise<boolean>): Promise<void> {
    await mkdir(this.#root, { recursive: true, mode: 0o700 });
    const known = new Map(this.#journal.machines().map(({ token, vm }) => [token, vm]));
    for (const token of new Set([...known.keys(), ...(await readdir(this.#root))])) {
      const vm = known.get(token);
      if (vm === undefined || !(await isCurrent(vm, token))) await this.#discard(token);
    }
  }

  assertCompatible({ snapshot: { digest, manifest } }: Restorable): void {
    const refusal =
      manifest.guest.protocol > PROTOCOL_VERSION
        ? 'its supervisor is from a later Torpor'
        : this.driver.refusal(manifest.platform);
    if (refusal === undefined) return;
    throw new TorporError(
      'incompatible',
      `Snapshot ${digest} cannot run here: ${refusal}. Use a host that has it.`,
    );
  }

  /** The guest is paused. */
  async restore(vm: string, token: string, restorable: Restorable): Promise<Guest> {
    this.assertCompatible(restorable);
    const { snapshot, template } = restorable;
    const [memory, disk, system] = ['memory', 'disk', 'system'].map((name) =>
      join(template.folder, name),
    ) as [string, string, string];
    const layer = (name: 'memory' | 'disk'): ReturnType<typeof layerOf> =>
      snapshot === template ? { ...layerOf(snapshot, name), extents: [] } : layerOf(snapshot, name);
    const capture = {
      devices: join(snapshot.folder, 'devices'),
      memory: layer('memory'),
      disk: layer('disk'),
    };
    this.#journal.addMachine(token, vm);
    try {
      return this.#wrap(
        token,
        await this.driver.restore(
          this.folderOf(token),
          snapshot.manifest.shape,
          { memory, disk, system },
          capture,
        ),
      );
    } catch (error) {
      this.#forget(token);
      throw error;
    }
  }

  /** The guest is running, with its agent frozen or not. Undefined if the machine is gone. */
  async adopt(token: string): Promise<Guest | undefined> {
    try {
      const machine = await this.driver.adopt(this.folderOf(token));
      const guest = machine && this.#wrap(token, machine);
      await guest?.resume();
      if (guest) return guest;
    } catch (error) {
      this.#log.warn({ err: error, token }, 'A machine could not be adopted, and its VM will be recovered.');
    }
    await this.#discard(token);
    return undefined;
  }

  /** A VMM that cannot write says only that some I/O failed, so the disk is looked at. */
  async explain(error: unknown): Promise<TorporError> {
    const typed = toTorporError(error, 'machine_failed');
    if (typed.code !== 'machine_failed' && typed.code !== 'timeout') return typed;
    const { bavail, bsize } = await statfs(this.#root);
    return bavail * bsize < NEARLY_FULL_BYTES ? diskFull(error) : typed;
  }

  #wrap(token: string, machine: Machine): Guest {
    machine.onStall(() => {
      this.#log.warn({ token }, "A guest cannot write to the host's disk, and waits for room.");
    });
    return new Guest(machine, () => {
      this.#forget(token);
    });
  }

  async #discard(token: string): Promise<void> {
    await this.driver.discard(this.folderOf(token));
    this.#forget(token);
  }

  #forget(token: string): void {
    try {
      this.#journal.removeMachine(token);
    } catch (error) {
      this.#log.warn(
        { err: error, token },
        'A machine that has ended stays in the journal until the next start.',
      );
    }
  }
}
