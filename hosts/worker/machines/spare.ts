// Keeps one empty VMM ready, with its network, for the kind of machine that was restored last. No guest runs in it.
import { statSync, unlinkSync } from 'node:fs';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import type { Driver, EmptyMachine } from '../../drivers/driver.js';
import { newToken } from './guest.js';
import type { RestoreFiles } from './restorable.js';

/** A new one is started this long after the latest restore, so that it takes no CPU time from that wake. */
export const SPARE_DELAY_MS = 500;
const CHECK_MS = 10_000;
/** Marks the folder of a spare, for whoever lists a host's machines. */
const MARK_FILE = 'spare';

/** The network that a machine is to have. Machines with the same `policy` get the same rules. */
export interface WantedNetwork {
  policy: string;
  applyTo(machine: Pick<EmptyMachine, 'setNetwork'>): Promise<void>;
}

type Kind = Pick<RestoreFiles, 'spec' | 'base'>;

interface Ready {
  /** Its folder's name, which becomes the token of the generation that it runs. */
  token: string;
  machine: EmptyMachine;
  kind: Kind;
  key: string;
  policy: string;
}

export class Spare {
  #ready: Ready | undefined;
  /** The starts and kills, which run one at a time. */
  #work: Promise<void> = Promise.resolve();
  #timer: NodeJS.Timeout | undefined;
  readonly #checks = setInterval(() => this.#inOrder(() => this.#dropIfStale()), CHECK_MS).unref();
  #isClosed = false;

  constructor(
    private readonly root: string,
    private readonly log: Logger,
  ) {}

  get isReady(): boolean {
    return this.#ready !== undefined;
  }

  /** Returns the spare if it fits. It has the wanted network's rules by then, as its guest's kernel may send at once. */
  async take(kind: Kind, network: WantedNetwork): Promise<Pick<Ready, 'token' | 'machine'> | undefined> {
    clearTimeout(this.#timer);
    const ready = this.#ready;
    if (!ready || !(await this.#fits(ready, kind)) || ready !== this.#ready) return undefined;
    this.#ready = undefined;
    try {
      unlinkSync(join(this.root, ready.token, MARK_FILE));
      if (ready.policy !== network.policy) await network.applyTo(ready.machine);
      return ready;
    } catch {
      // A restore without it meets the same trouble, and reports it.
      await ready.machine.kill();
      return undefined;
    }
  }

  /** Call after each restore. */
  renewSoon(driver: Driver, kind: Kind, network: WantedNetwork): void {
    clearTimeout(this.#timer);
    const renew = (): void => this.#inOrder(() => this.#renew(driver, kind, network));
    this.#timer = setTimeout(renew, SPARE_DELAY_MS).unref();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    clearInterval(this.#checks);
    this.#inOrder(() => this.#drop());
    await this.#work;
  }

  async #renew(driver: Driver, kind: Kind, network: WantedNetwork): Promise<void> {
    if (this.#isClosed || (this.#ready && (await this.#fits(this.#ready, kind)))) return;
    await this.#drop();
    const [token, key] = [newToken(), keyOf(kind)];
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
    this.#ready = { token, machine, kind, key, policy: network.policy };
  }

  async #fits({ key, machine }: Ready, kind: Kind): Promise<boolean> {
    return key === keyOf(kind) && machine.isAlive();
  }

  /** Its links would keep a template on the disk after the cache has let that go. */
  async #dropIfStale(): Promise<void> {
    const ready = this.#ready;
    if (ready && !(await this.#fits(ready, ready.kind)) && ready === this.#ready) await this.#drop();
  }

  async #drop(): Promise<void> {
    const ready = this.#ready;
    this.#ready = undefined;
    await ready?.machine.kill();
  }

  #inOrder(work: () => Promise<void>): void {
    this.#work = this.#work.then(work).catch((err: unknown) => {
      this.log.debug({ err }, 'No empty VMM could be kept ready, so the next restore starts its own.');
    });
  }
}

/** A template that was fetched again has new files under the same names. A wake would wait longer for the thread pool. */
function keyOf({ spec, base }: Kind): string {
  const files = [base.memory, base.system, base.root, base.disk];
  return JSON.stringify([spec, files.map((path) => statSync(path, { throwIfNoEntry: false })?.ino)]);
}
