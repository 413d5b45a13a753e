// One simulated computer: its disk, its machines and its watchdog, and the real worker code on top of them.
import { createHash } from 'node:crypto';
import { Semaphore } from 'async-mutex';
import { DamageError } from '#dist/hosts/snapshots/format/manifest.js';
import { FleetMembership } from '#dist/hosts/worker/fleet/membership.js';
import { Guest, newToken } from '#dist/hosts/worker/machines/guest.js';
import { Telemetry } from '#dist/hosts/worker/monitor/telemetry.js';
import { ServingPeriod } from '#dist/hosts/worker/startup/serving-period.js';
import { TorporError, toTorporError } from '#dist/schemas/errors.js';
import { PROTOCOL_VERSION as protocol } from '#dist/schemas/guest/protocol.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
import { MemoryAdmission } from '#dist/src/lifecycle/admission/memory.js';
import { MODEL_PLATFORM as platform } from '../support/model-guest.js';
import { Machine } from './machine.js';
import { Process } from './scheduler.js';

export const LEASE_MS = 10_000;
/** How far a host's wall clock can be from the true time. */
export const MAX_SKEW_MS = 3000;
const manifest = { platform, shape: { memoryMib: 2048 }, guest: { protocol, maxMemoryMib: 1024 } };
const nothing = () => undefined;
const done = () => Promise.resolve();

export class Computer {
  cutUntilMs = 0;
  heldUntilMs = 0;
  machines = new Map();
  /** A fault sets this hook, which is called at each labelled step. */
  trap;
  #cache = new Map();
  #leaseUntilMs = 0;
  #pausedMs = 0;
  #disks = 0;

  constructor(fleet, name, memoryMib) {
    Object.assign(this, {
      fleet,
      name,
      memoryMib,
      scheduler: fleet.scheduler,
      skewMs: fleet.scheduler.between(-MAX_SKEW_MS, MAX_SKEW_MS),
    });
  }

  get hostId() {
    return `${this.name}-${this.#disks}`;
  }

  start() {
    if (this.worker?.isAlive) return;
    const worker = (this.worker = new Process(this.skewMs));
    for (const machine of this.machines.values()) machine.guard = 'held';
    this.scheduler.after(1, () => void this.#work(worker).catch(this.fleet.fail), worker);
  }

  /** Stops the worker as SIGTERM does. */
  stop() {
    const { worker } = this;
    this.scheduler.after(1, () => worker.exit?.abort(), worker);
  }

  crash() {
    this.worker.isAlive = false;
    this.fleet.network.dropDead();
  }

  powerOff({ losesDisk }) {
    this.crash();
    for (const machine of this.machines.values()) machine.end();
    if (!losesDisk) return;
    this.#cache = new Map();
    this.#disks++;
  }

  /** Whether the watchdog lets the machine run. */
  allows({ guard }) {
    return guard === undefined || (guard === 'lease' && this.scheduler.nowMs < this.#leaseUntilMs);
  }

  async #work(worker) {
    const { network, log } = this.fleet;
    const connect = (options) => network.connect(this, { onTrouble: nothing, ...options });
    const bus = await connect({ timeoutMs: LEASE_MS / 3 });
    const watchdog = this.#watchdog();
    const deps = {
      hostId: this.hostId,
      labels: {},
      leaseMs: LEASE_MS,
      defaultVersion: 1,
      connect,
      ensureStreams,
      watchdog,
      log: log(this.hostId),
      memory: new MemoryAdmission(this.memoryMib),
      restoreSlots: new Semaphore(2),
      telemetry: new Telemetry(),
      recording: new Set(),
      machines: this.#machines(watchdog),
      snapshots: this.#snapshots(),
      secrets: { assertAllowed: done },
      networks: {
        assertEnforceable: nothing,
        apply: done,
        track: nothing,
        onRefusal: nothing,
        wanted: () => ({ policy: '' }),
      },
      step: (label) => this.trap?.(label),
      startBackgroundWork: () => Promise.resolve(done),
    };
    worker.exit = new AbortController();
    const membership = new FleetMembership({
      ...deps,
      bus,
      signal: worker.exit.signal,
      graceMs: 1000,
      driverReason: '',
      startServing: (lease) => new ServingPeriod(deps, lease),
    });
    await Promise.all([membership.joined, membership.stopped]).catch((error) => {
      if (!worker.exit.signal.aborted) throw error;
    });
    this.crash();
    this.scheduler.after(this.scheduler.between(0, 2 * LEASE_MS), () => this.start(), this.scheduler.world);
  }

  #watchdog() {
    const pausedMs = () => this.#pausedMs + Math.max(0, this.scheduler.nowMs - this.#leaseUntilMs);
    return {
      get pausedMs() {
        return pausedMs();
      },
      guard: (token) => this.machines.has(token) && (this.machines.get(token).guard = 'lease'),
      beginRenewal: (leaseMs) => {
        const untilMs = this.scheduler.nowMs + leaseMs;
        return () => {
          this.#pausedMs = pausedMs();
          this.#leaseUntilMs = Math.max(untilMs, this.scheduler.nowMs);
        };
      },
    };
  }

  #machines(watchdog) {
    const wrap = (machine) => new Guest(machine.handle(), protocol, { pausedMs: () => watchdog.pausedMs });
    return {
      driver: { platform },
      assertCompatible: nothing,
      assertDiskSpace: done,
      explain: (error) => Promise.resolve(toTorporError(error, 'machine_failed')),
      tokens: () => Promise.resolve([...this.machines.keys()]),
      sweep: async (isCurrent, tokens = [...this.machines.keys()]) => {
        for (const token of tokens) {
          const machine = this.machines.get(token);
          if (machine && !(await isCurrent(machine.vm, token))) machine.end();
        }
      },
      hasSpare: this.scheduler.random() < 0.5,
      restore: async (vm, { snapshot }) => {
        const token = newToken();
        const machine = new Machine(this, vm, token, snapshot.state);
        await this.#takeTime(200);
        return { guest: wrap(machine), token };
      },
      adopt: async (_vm, token, kept) => {
        watchdog.guard(token);
        const guest = this.machines.has(token) ? wrap(this.machines.get(token)) : undefined;
        await guest?.adopt(kept);
        return guest;
      },
    };
  }

  #snapshots() {
    const { fleet } = this;
    // A head start is used only if the wake gets the same objects.
    const [copies, template] = [new Map(), { manifest }];
    const fromStore = async (digest) => {
      await this.#takeTime(300);
      if (fleet.storeAwayUntilMs > this.scheduler.nowMs)
        throw new TorporError('store_unavailable', 'The store is away.');
      return fleet.store.get(digest);
    };
    return {
      markSpare: nothing,
      markInUse: nothing,
      markSpareExcept: done,
      keepOnly: nothing,
      manifest: () => Promise.resolve(manifest),
      template: done,
      isCached: (digest) => Promise.resolve(this.#cache.has(digest)),
      isStored: async (digest) => (await fromStore(digest)) !== undefined,
      isAtHand: (_vm, digest) => this.#cache.has(digest),
      fetch: async (_vm, digest, _template, isStored) => {
        await this.#takeTime(20);
        const state = this.#cache.get(digest) ?? (isStored ? await fromStore(digest) : undefined);
        if (!state) throw new DamageError(digest, 'it is missing');
        this.#cache.set(digest, state);
        if (!copies.has(state)) copies.set(state, { state, manifest });
        return { snapshot: copies.get(state), template };
      },
      capture: async (_vm, _template, { machine }, { beforePause, afterPause }) => {
        await beforePause();
        const state = await machine.pause();
        await this.#takeTime(100);
        await afterPause();
        const digest = createHash('sha256').update(String(fleet.captured.size)).digest('hex');
        for (const place of [this.#cache, fleet.captured]) place.set(digest, state);
        return digest;
      },
      upload: async (digest) => {
        if (!this.#cache.has(digest)) throw new DamageError(digest, 'it is missing');
        await this.#takeTime(1500);
        await fromStore(digest);
        fleet.store.set(digest, this.#cache.get(digest));
      },
    };
  }

  #takeTime(mostMs) {
    return this.scheduler.sleep(this.scheduler.between(1, mostMs));
  }
}
