// Keeps empty VMMs ready, each with its network. No guest runs in one. Every restore is followed by the start of one
// spare of its kind, so a host that has had a burst of wakes is ready for another of that size.
import { statSync, unlinkSync } from 'node:fs';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import type { Driver, EmptyMachine } from '../../drivers/driver.js';
import { newToken } from './guest.js';
import type { RestoreFiles } from './restorable.js';

/** Spares are started only this long after the latest restore, so that they take no CPU time from a wake. */
export const SPARE_DELAY_MS = 500;
/** A spare that no restore has taken by then is ended, unless it is the newest. */
const UNUSED_MS = 10 * 60_000;
const CHECK_MS = 10_000;
const MAX_SPARES = 16;
/** A spare takes about 20 MiB, so all of them take about 2% of the memory that the host has for VMs. */
const HOST_MIB_PER_SPARE = 1024;
/** Marks the folder of a spare, for whoever lists a host's machines. */
const MARK_FILE = 'spare';

/** The network that a machine is to have. Machines with the same `policy` get the same rules. */
export interface WantedNetwork {
  policy: string;
  applyTo(machine: Pick<EmptyMachine, 'setNetwork'>): Promise<void>;
}

type Kind = Pick<RestoreFiles, 'spec' | 'base'>;

interface Order {
  driver: Pick<Driver, 'prepare'>;
  kind: Kind;
  network: WantedNetwork;
}

interface Spare extends Order {
  /** Its folder's name, which becomes the token of the generation that it runs. */
  token: string;
  machine: EmptyMachine;
  key: string;
  readyAtMs: number;
}

export class Spares {
  readonly #limit: number;
  /** Oldest first. A restore takes the newest that fits, so that those which are not needed grow old. */
  readonly #ready = new Set<Spare>();
  /** The tokens of all spares, also of those that are being started or ended. */
  readonly #tokens = new Set<string>();
  #orders: Order[] = [];
  /** The starts and kills, which run one at a time. */
  #work: Promise<void> = Promise.resolve();
  /** Set until `SPARE_DELAY_MS` after the latest restore. */
  #delay: NodeJS.Timeout | undefined;
  readonly #checks = setInterval(() => this.#inOrder(() => this.#dropNeedless()), CHECK_MS).unref();
  #isClosed = false;

  constructor(
    private readonly root: string,
    hostMemoryMib: number,
    private readonly log: Logger,
  ) {
    this.#limit = Math.max(1, Math.min(MAX_SPARES, Math.floor(hostMemoryMib / HOST_MIB_PER_SPARE)));
  }

  get hasAny(): boolean {
    return this.#ready.size > 0;
  }

  has(token: string): boolean {
    return this.#tokens.has(token);
  }

  /** Returns a spare that fits. It has the wanted network's rules by then, as its guest's kernel may send at once. */
  async take(kind: Kind, network: WantedNetwork): Promise<Pick<Spare, 'token' | 'machine'> | undefined> {
    this.#delayStarts();
    const key = keyOf(kind);
    const fitting = [...this.#ready].filter((each) => each.key === key);
    const spare = fitting.findLast((each) => each.network.policy === network.policy) ?? fitting.at(-1);
    if (!spare) return undefined;
    this.#ready.delete(spare);
    this.#tokens.delete(spare.token);
    // After a failure, a restore without the spare meets the same trouble, and reports it.
    if (await this.#convert(spare, network).catch(() => false)) return spare;
    await spare.machine.kill();
    return undefined;
  }

  /** Call after each restore. */
  order(order: Order): void {
    this.#orders = [...this.#orders, order].slice(-this.#limit);
    this.#delayStarts();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#delay);
    clearInterval(this.#checks);
    this.#inOrder(() => this.#drop([...this.#ready]));
    await this.settled();
  }

  /** Returns once the starts and kills that are due have ended. */
  settled(): Promise<void> {
    return this.#work;
  }

  /** Readies a spare for a VM. False if it has died. */
  async #convert(spare: Spare, network: WantedNetwork): Promise<boolean> {
    if (!(await spare.machine.isAlive())) return false;
    unlinkSync(join(this.root, spare.token, MARK_FILE));
    // The host or the bus may have new addresses, so the rules are renewed even for the same policy. nft runs only if they differ.
    await network.applyTo(spare.machine);
    return true;
  }

  #delayStarts(): void {
    clearTimeout(this.#delay);
    this.#delay = setTimeout(() => {
      this.#delay = undefined;
      this.#inOrder(() => this.#startOrdered());
    }, SPARE_DELAY_MS).unref();
  }

  async #startOrdered(): Promise<void> {
    for (let order; !this.#isClosed && !this.#delay && (order = this.#orders.shift());) {
      if (this.#ready.size >= this.#limit) await this.#drop([...this.#ready].slice(0, 1));
      const token = newToken();
      this.#tokens.add(token);
      await this.#start(order, token).catch((error: unknown) => {
        this.#tokens.delete(token);
        throw error;
      });
    }
  }

  async #start(order: Order, token: string): Promise<void> {
    const { driver, kind, network } = order;
    const key = keyOf(kind);
    const folder = join(this.root, token);
    await mkdir(folder, { mode: 0o700 });
    await writeFile(join(folder, MARK_FILE), '').catch(async (error: unknown) => {
      await rm(folder, { recursive: true, force: true });
      throw error;
    });
    const machine = await driver.prepare(folder, kind.spec, kind.base);
    await network.applyTo(machine).catch(async (error: unknown) => {
      await machine.kill();
      throw error;
    });
    this.#ready.add({ ...order, token, machine, key, readyAtMs: performance.now() });
  }

  async #dropNeedless(): Promise<void> {
    const spares = [...this.#ready];
    for (const spare of spares) {
      const isUnused = spare !== spares.at(-1) && performance.now() - spare.readyAtMs > UNUSED_MS;
      // Its links would keep a template on the disk after the cache has let that go.
      const isStale = spare.key !== keyOf(spare.kind);
      if (isUnused || isStale || !(await spare.machine.isAlive())) await this.#drop([spare]);
    }
  }

  /** Leaves alone those that a restore has taken meanwhile. */
  async #drop(spares: Spare[]): Promise<void> {
    const dropped = spares.filter((spare) => this.#ready.delete(spare));
    await Promise.all(
      dropped.map(({ machine, token }) => machine.kill().finally(() => this.#tokens.delete(token))),
    );
  }

  #inOrder(work: () => Promise<void>): void {
    this.#work = this.#work.then(work).catch((err: unknown) => {
      this.log.debug({ err }, 'An empty VMM could not be kept ready, so a restore may start its own.');
    });
  }
}

/** A template that was fetched again has new files under the same names. A wake would wait longer for the thread pool. */
function keyOf({ spec, base }: Kind): string {
  const files = [base.memory, base.system, base.root, base.disk];
  return JSON.stringify([spec, files, files.map((path) => statSync(path, { throwIfNoEntry: false })?.ino)]);
}
