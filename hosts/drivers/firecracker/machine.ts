import { readFile } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { setTimeout } from 'node:timers/promises';
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import type { Platform } from '../../../schemas/guest/machine.js';
import { remove } from '../../snapshots/extents/files.js';
import type { Capture, Machine, Pause } from '../driver.js';
import type { Firewall } from '../../network/firewall/ruleset.js';
import type { Uplink } from '../../network/uplink.js';
import type { VmmProcess } from '../vmm-process.js';
import { Api } from './api.js';
import { Capturer } from './capturer.js';
import { releaseCgroup } from './cgroup.js';
import { BLOCK_MIB, memoryOf, roundUp, SLOT_MIB } from './configuration.js';
import { Jail } from './jail.js';
import type { Layout } from './layout.js';
import { dialGuest } from './vsock.js';

const [BOOT_TIMEOUT_MS, DIAL_TIMEOUT_MS, GROW_TIMEOUT_MS] = [600_000, 60_000, 120_000];

const Pool = z.object({ plugged_size_mib: z.int(), requested_size_mib: z.int() });

interface Parts {
  vmm: VmmProcess;
  uplink: Uplink;
  layout: Layout;
  /** A connection to its API that is never used. It closes when the process ends. */
  watch: Socket;
  hasExactHoles: boolean;
  isStarted: boolean;
}

export class FirecrackerMachine implements Machine {
  readonly platform: Platform;
  readonly exited: Promise<string>;
  readonly #api: Api;
  readonly #jail: Jail;
  readonly #capturer: Capturer;
  #isStarted: boolean;
  #dialTimeoutMs: number;

  constructor(private readonly parts: Parts) {
    const { vmm, layout, watch } = parts;
    this.#api = new Api(vmm);
    this.#jail = new Jail(vmm.folder, layout.jail);
    this.#capturer = new Capturer(this.#api, this.#jail, layout, parts.hasExactHoles);
    this.#isStarted = parts.isStarted;
    this.#dialTimeoutMs = parts.isStarted ? DIAL_TIMEOUT_MS : BOOT_TIMEOUT_MS;
    this.platform = layout.platform;
    this.exited = vmm.untilClosed(watch).then(async () => `Firecracker ended (${await vmm.whyEnded()})`);
  }

  /** A write that fails on the host fails in the guest, which then stops. */
  onStall(): void {
    return undefined;
  }

  async resume(): Promise<void> {
    if (this.#isStarted) await this.#api.patch('/vm', { state: 'Resumed' });
    else await this.#api.put('/actions', { action_type: 'InstanceStart' });
    this.#isStarted = true;
  }

  async connect(): Promise<Socket> {
    const socket = await dialGuest(this.parts.vmm, this.#dialTimeoutMs);
    this.#dialTimeoutMs = DIAL_TIMEOUT_MS;
    return socket;
  }

  /** Lets the host's limit cover what the guest has been given, and `moreMib` of the pool. Returns what it has. */
  async admitMemory(moreMib = 0): Promise<z.infer<typeof Pool>> {
    const { bootMib, poolMib } = memoryOf(this.parts.layout.shape);
    const pool = await this.#readPool();
    const usedMib = Math.min(Math.max(pool.requested_size_mib, moreMib), poolMib);
    await this.#jail.limitMemory(bootMib + roundUp(usedMib, SLOT_MIB));
    return pool;
  }

  async grow(memoryMib: number): Promise<void> {
    const wantedMib = roundUp(memoryMib - memoryOf(this.parts.layout.shape).bootMib, BLOCK_MIB);
    if (wantedMib <= 0) return;
    let pool = await this.admitMemory(wantedMib);
    if (pool.requested_size_mib < wantedMib)
      await this.#api.patch('/hotplug/memory', { requested_size_mib: wantedMib });
    for (let deadline = performance.now() + GROW_TIMEOUT_MS; pool.plugged_size_mib < wantedMib;) {
      if (performance.now() > deadline)
        throw new TorporError(
          'timeout',
          `The guest took none of its new memory for ${GROW_TIMEOUT_MS / 1000} s. It may be overloaded or hung.`,
        );
      await setTimeout(10);
      const before = pool.plugged_size_mib;
      pool = await this.#api.get('/hotplug/memory', Pool);
      if (pool.plugged_size_mib > before) deadline = performance.now() + GROW_TIMEOUT_MS;
    }
  }

  setNetwork(firewall: Firewall): Promise<void> {
    return this.parts.uplink.set(firewall);
  }

  async capture(folder: string, pause: Pause): Promise<Capture> {
    const { bootMib } = memoryOf(this.parts.layout.shape);
    const status = await readFile(`/proc/${this.parts.vmm.process.pid}/status`, 'latin1').catch(() => '');
    const bytesOf = (field: string): number =>
      Number(new RegExp(`^${field}:\\s+(\\d+)`, 'm').exec(status)?.[1] ?? 0) * 1024;
    const use = {
      allBytes: (bootMib + (await this.#readPool()).plugged_size_mib) * MIB,
      writtenBytes: bytesOf('RssAnon') + bytesOf('VmSwap'),
    };
    return this.#capturer.capture(folder, use, pause);
  }

  async kill(): Promise<void> {
    const { vmm, uplink } = this.parts;
    await vmm.process.kill();
    await uplink.close();
    await releaseCgroup(vmm.folder);
    await remove(vmm.folder);
  }

  async #readPool(): Promise<z.infer<typeof Pool>> {
    if (memoryOf(this.parts.layout.shape).poolMib === 0)
      return { plugged_size_mib: 0, requested_size_mib: 0 };
    return this.#api.get('/hotplug/memory', Pool);
  }
}
