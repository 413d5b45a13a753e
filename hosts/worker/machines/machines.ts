import { access, mkdir, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { diskFull, hasCode, TorporError, toTorporError } from '../../../schemas/errors.js';
import type { Platform } from '../../../schemas/guest/machine.js';
import { PROTOCOL_VERSION } from '../../../schemas/guest/protocol.js';
import { MIB } from '../../../schemas/limits.js';
import type { HostRequirements } from '../../../schemas/records/hosts.js';
import type { Bus } from '../../../src/bus/bus.js';
import { RESCUE_REMEDY } from '../../drivers/compatibility.js';
import type { Driver, Machine } from '../../drivers/driver.js';
import { discardMachine, runningDriverOf } from '../../drivers/machine-folder.js';
import type { Watchdog } from '../../drivers/watchdog/watchdog.js';
import type { Kept } from '../../guest/channel/guest-channel.js';
import type { LocalSnapshot } from '../../snapshots/cache/local.js';
import { freeBytesIn } from '../../snapshots/extents/files.js';
import type { HostDatabase } from '../database/host-database.js';
import { timed } from '../monitor/spans.js';
import { Guest, newToken } from './guest.js';
import { readProtocol, writeProtocol } from './protocol-file.js';
import { filesOf, type Restorable } from './restorable.js';
import { Spares, type WantedNetwork } from './spares.js';

const NEARLY_FULL_BYTES = MIB;
const MIN_CAPTURE_BYTES = 16 * MIB;
const FOLDER_CHECK_MS = 1000;

type SnapshotRequirements = NonNullable<HostRequirements['snapshot']>;

interface MachinesDeps {
  bus: Pick<Bus, 'isConnected'>;
  database: Pick<HostDatabase, 'machines' | 'addMachine' | 'removeMachine'>;
  watchdog: Pick<Watchdog, 'guard' | 'drop' | 'pausedMs'>;
  log: Logger;
  /** The memory that the host has for VMs. */
  memoryMib: number;
}

/** A paused guest, and the token of the generation that it is to run. */
export interface Restored {
  guest: Guest;
  token: string;
}

export function requirementsOf(snapshot: Pick<LocalSnapshot, 'digest' | 'manifest'>): SnapshotRequirements {
  const { digest, manifest } = snapshot;
  return { digest, platform: manifest.platform, protocol: manifest.guest.protocol };
}

/** This host's VMM processes. Each is known by the token of the generation that it runs. */
export class Machines {
  /** The driver that boots new machines. The others only restore and adopt. */
  readonly driver: Driver;
  /** Encrypts the secrets that guests keep for redaction. The host sets it before it restores or adopts a VM. */
  redactionKey: Buffer | undefined;
  readonly #spares: Spares;

  constructor(
    private readonly root: string,
    private readonly drivers: [Driver, ...Driver[]],
    private readonly deps: MachinesDeps,
  ) {
    this.driver = drivers[0];
    this.#spares = new Spares(root, deps.memoryMib, deps.log);
  }

  /** Whether an empty VMM is ready. */
  get hasSpare(): boolean {
    return this.#spares.hasAny;
  }

  /** Ends the empty VMMs that are kept ready. */
  close(): Promise<void> {
    return this.#spares.close();
  }

  folderOf(token: string): string {
    return join(this.root, token);
  }

  /** Lists this host's machines. It leaves out this worker's spares, so that a sweep does not kill them as orphans. */
  async tokens(): Promise<string[]> {
    const folders = (await readdir(await this.#ensureRoot())).filter((token) => !this.#spares.has(token));
    return [...new Set([...this.deps.database.machines().map(({ token }) => token), ...folders])];
  }

  /** Kills each machine of `tokens` (by default, all) and removes its folder, unless `isCurrent` says to keep it. */
  async sweep(isCurrent: (vm: string, token: string) => Promise<boolean>, tokens?: string[]): Promise<void> {
    const known = new Map(this.deps.database.machines().map(({ token, vm }) => [token, vm]));
    for (const token of tokens ?? (await this.tokens())) {
      const vm = known.get(token);
      if (vm === undefined || !(await isCurrent(vm, token))) await this.#killAndRemove(token);
      else await this.#assertAdoptable(vm, token);
    }
  }

  /** Throws if this host lacks the machine's driver. Serving would kill it, and lose all since its last snapshot. */
  async #assertAdoptable(vm: string, token: string): Promise<void> {
    const driver = await runningDriverOf(this.folderOf(token));
    if (driver === undefined || this.drivers.some(({ platform }) => platform.driver === driver)) return;
    throw new TorporError(
      'conflict',
      `${vm} is running on ${driver}, and this host would use ${this.driver.platform.driver}. Start it with --driver ${driver}, and stop it to hibernate its VMs.`,
    );
  }

  assertProtocolSupported({ digest, protocol }: Omit<SnapshotRequirements, 'platform'>): void {
    const message = `Snapshot ${digest} has the guest programs of a later Torpor. Upgrade this host.`;
    if (protocol > PROTOCOL_VERSION) throw new TorporError('incompatible', message);
  }

  assertCompatible(snapshot: SnapshotRequirements): void {
    this.assertProtocolSupported(snapshot);
    const { digest, platform } = snapshot;
    const refusal = this.#driverOf(platform).refusal(platform);
    if (refusal === undefined) return;
    throw new TorporError('incompatible', `Snapshot ${digest} cannot run here: ${refusal}. ${RESCUE_REMEDY}`);
  }

  /** A capture syncs the guest's disk, and a guest hangs if the host's disk has no space for that. */
  async assertDiskSpace(): Promise<void> {
    if ((await this.#freeBytes()) < MIN_CAPTURE_BYTES)
      throw diskFull(`a snapshot needs ${MIN_CAPTURE_BYTES / MIB} MiB or more`);
  }

  /** With `network`, it may use a VMM that is kept ready. */
  async restore(vm: string, restorable: Restorable, network?: WantedNetwork): Promise<Restored> {
    const { snapshot } = restorable;
    this.assertCompatible(requirementsOf(snapshot));
    const { spec, base, saved } = filesOf(restorable);
    const driver = this.#driverOf(spec.platform);
    const { protocol } = snapshot.manifest.guest;
    const spare = network && (await this.#spares.take({ spec, base }, network));
    const token = spare?.token ?? newToken();
    const folder = this.folderOf(token);
    let machine: Pick<Machine, 'kill'> | undefined = spare?.machine;
    try {
      this.deps.database.addMachine(token, vm);
      const loaded = await timed('load', async () =>
        (spare?.machine ?? (await driver.prepare(folder, spec, base))).load(saved),
      );
      machine = loaded;
      writeProtocol(folder, protocol);
      if (network) this.#spares.order({ driver, kind: { spec, base }, network });
      const guest = this.#superviseAsGuest(vm, token, loaded, protocol);
      guest.baseline.setLoaded(snapshot);
      return { guest, token };
    } catch (error) {
      await machine?.kill();
      this.#forget(token);
      throw error;
    }
  }

  /**
   * Takes over an earlier worker's machine, and resumes it. Its agent may or may not be frozen. Returns undefined if
   * the machine is gone. Call it only after claiming the VM.
   */
  async adopt(vm: string, token: string, kept: Kept): Promise<Guest | undefined> {
    const { log, watchdog } = this.deps;
    // An unknown token may belong to another host on this computer.
    if (!(await this.tokens()).includes(token)) return undefined;
    watchdog.guard(token);
    try {
      const protocol = await readProtocol(this.folderOf(token));
      this.assertProtocolSupported({ digest: `of the machine ${token}`, protocol });
      let machine: Machine | undefined;
      for (const driver of this.drivers) machine ??= await driver.adopt(this.folderOf(token));
      const guest = machine && this.#superviseAsGuest(vm, token, machine, protocol);
      // A guest that has ended meanwhile is taken over too, as its disk may have files to keep.
      await (machine?.guestEnd ? guest?.ended : guest?.adopt(kept));
      if (guest) return guest;
    } catch (error) {
      log.warn({ err: error, token }, 'A machine could not be adopted, and its VM will be recovered.');
    }
    await this.#killAndRemove(token);
    return undefined;
  }

  /** Turns a failure into `disk_full` if the disk is full, because a VMM reports only that some I/O failed. */
  async explain(error: unknown): Promise<TorporError> {
    const typed = toTorporError(error, 'machine_failed');
    if (typed.code !== 'machine_failed' && typed.code !== 'timeout') return typed;
    const freeBytes = await this.#freeBytes().catch(() => Infinity);
    return freeBytes < NEARLY_FULL_BYTES ? diskFull(error) : typed;
  }

  async #freeBytes(): Promise<number> {
    return freeBytesIn(await this.#ensureRoot());
  }

  /** Creates the root folder if it is missing, so that the host survives the removal of its data folder. */
  async #ensureRoot(): Promise<string> {
    await mkdir(this.root, { recursive: true, mode: 0o700 });
    return this.root;
  }

  #driverOf({ driver }: Platform): Driver {
    return this.drivers.find(({ platform }) => platform.driver === driver) ?? this.driver;
  }

  #superviseAsGuest(vm: string, token: string, machine: Machine, protocol: number): Guest {
    const { bus, log, watchdog } = this.deps;
    machine.onStall(() => {
      log.warn({ token }, "A guest cannot write to the host's disk, and waits for room.");
    });
    void machine.exited.then((reason) => {
      const { guestEnd } = machine;
      if (guestEnd) log.warn({ vm, token, console: guestEnd.console }, `A machine has stopped: ${reason}.`);
    });
    const guest = new Guest(machine, protocol, {
      onKilled: () => this.#forget(token),
      pausedMs: () => watchdog.pausedMs,
      hasBus: () => bus.isConnected,
      redactionKey: this.redactionKey,
    });
    // Without its folder the machine can never be captured again, so all its further work would be lost.
    const timer = setInterval(() => {
      access(this.folderOf(token)).catch((error: unknown) => {
        if (hasCode(error, 'ENOENT'))
          guest.giveUp('its folder on the host was removed', { isHostFault: true });
      });
    }, FOLDER_CHECK_MS).unref();
    void guest.ended.then(() => clearInterval(timer));
    return guest;
  }

  async #killAndRemove(token: string): Promise<void> {
    await discardMachine(this.folderOf(token));
    this.#forget(token);
  }

  #forget(token: string): void {
    const { database, log, watchdog } = this.deps;
    watchdog.drop(token);
    try {
      database.removeMachine(token);
    } catch (err) {
      log.warn({ err, token }, 'A machine that has ended stays in the journal until the next start.');
    }
  }
}
