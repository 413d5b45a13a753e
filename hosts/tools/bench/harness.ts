import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { TorporError } from '../../../schemas/errors.js';
import type { VmData } from '../../../schemas/records/vm.js';
import { serveBarePings, serveBareTrips } from '../../../src/bus/bare-trip.js';
import type { Bus } from '../../../src/bus/bus.js';
import type { CreateOptions, Torpor } from '../../../src/client/client.js';
import type { Driver } from '../../drivers/driver.js';
import { remove } from '../../snapshots/extents/files.js';
import { untilAsleep } from '../local/inspect.js';
import { readLocal } from '../../snapshots/cache/local.js';
import { newToken } from '../../worker/machines/guest.js';
import { SPARE_DELAY_MS } from '../../worker/machines/spares.js';
import type { Restorable } from '../../worker/machines/restorable.js';
import { type Span, spansDuring } from '../../worker/monitor/spans.js';
import { LIBRARY_AGENTS } from './agents.js';
import { Floor, type FloorName } from './floors/floor.js';
import { type Measure, Samples } from './measures.js';

/** A pause before each timing, so that the previous run can finish background work such as removing files. */
const SETTLE_MS = 50;
/** It covers writing 5 GiB under emulation. */
const SCRIPT_TIMEOUT = '30m';

/** The benchmarks run against a private bus and a host in this process, whose data is in `folder`. */
export interface BenchOptions {
  client: Torpor;
  url: string;
  folder: string;
  signal: AbortSignal;
  /** The library agent that is measured where only one is. */
  agent: keyof typeof LIBRARY_AGENTS;
  /** The source of examples/counter.cjs, an agent on plain HTTP. */
  httpAgent: string;
  /** Starts a gateway that serves links under `localhost`, on a free port. */
  startGateway(): Promise<{ close(): Promise<void> }>;
  /** How many samples a quick measure gets. Slow ones get a fraction of that. */
  runs: number;
  /** How many times the "aged" VM sleeps and wakes before it is measured. */
  cycles: number;
}

/** A hibernated VM's record, and its snapshot and template in the host's cache. */
export interface HibernatedVm {
  vm: VmData;
  restorable: Restorable;
}

export interface Timing {
  totalMs: number;
  /** The time that the machine and the guest spent in these phases. */
  phaseMs(...phases: Span['phase'][]): number;
}

/** What all benchmarks share: creating and hibernating agents, timing an action, and the samples so far. */
export class Harness {
  readonly samples = new Samples();
  readonly #floors = new Map<FloorName, Floor>();
  #barePing: Promise<() => Promise<unknown>> | undefined;
  #bareTrip: Promise<() => Promise<void>> | undefined;

  constructor(
    readonly options: BenchOptions,
    readonly bus: Bus,
    /** A second connection, for the other end of a baseline's round trip. */
    readonly peer: Bus,
    /** The same kind of driver as the host uses. */
    readonly driver: Driver,
  ) {}

  get command(): string[] {
    return LIBRARY_AGENTS[this.options.agent];
  }

  /** Calls `work` `runs * fraction` times, rounded up. Rounds count from 1. */
  async repeat(fraction: number, work: (round: number) => Promise<void>): Promise<void> {
    for (let round = 1; round <= Math.ceil(this.options.runs * fraction); round++) {
      this.options.signal.throwIfAborted();
      await work(round);
    }
  }

  /** Each floor is made once. */
  async floor(name: FloorName): Promise<Floor> {
    const options = { ...this.options, folder: this.newFolder(), platform: this.driver.platform };
    const floor = this.#floors.get(name) ?? (await Floor.make(name, options));
    this.#floors.set(name, floor);
    return floor;
  }

  /** Returns the function that makes one bare round trip through JetStream. */
  bareTrip(): Promise<() => Promise<void>> {
    return (this.#bareTrip ??= serveBareTrips(this.peer, this.bus));
  }

  /** Returns the function that makes one bare round trip on plain NATS. */
  barePing(): Promise<() => Promise<unknown>> {
    return (this.#barePing ??= serveBarePings(this.peer, this.bus));
  }

  /** Lets the host start its spare VMMs, which would otherwise take CPU time from what is measured next. */
  async rest(): Promise<void> {
    await setTimeout(2 * SPARE_DELAY_MS, undefined, { signal: this.options.signal });
  }

  newFolder(): string {
    return join(this.options.folder, 'bare', newToken());
  }

  async inFolder<T>(use: (folder: string) => Promise<T>): Promise<T> {
    const folder = this.newFolder();
    await mkdir(folder, { recursive: true });
    return use(folder).finally(() => remove(folder));
  }

  /** Creates a VM, and returns once its agent has answered one message. */
  async newAgent(name: string, create: CreateOptions = { command: this.command }): Promise<void> {
    // An automatic checkpoint would disturb the timing, or be mistaken for the snapshot that is measured.
    await this.options.client.create(name, { checkpoint: 'never', ...create, signal: this.options.signal });
    await this.send(name);
  }

  /** Makes a named snapshot of a running agent, and returns its name. */
  async agentSnapshot(name: string): Promise<string> {
    await this.newAgent(name);
    await this.options.client.snapshot(name, { name, signal: this.options.signal });
    await this.delete(name);
    return name;
  }

  async send(name: string): Promise<void> {
    await this.options.client.send(name, 'ping', { signal: this.options.signal });
  }

  /** Returns once each fork has answered a message. */
  async forkAndAsk(parent: string, names: string[]): Promise<void> {
    const { client, signal } = this.options;
    const { children } = await client.vm(parent).fork({ names, signal });
    await Promise.all(
      children.map((child) => (child.ok ? this.send(child.name) : Promise.reject(child.error))),
    );
  }

  async sh(name: string, script: string): Promise<void> {
    const { client, signal } = this.options;
    const { exitCode, stderr } = await client.exec(name, ['sh', '-ec', script], {
      timeout: SCRIPT_TIMEOUT,
      signal,
    });
    if (exitCode !== 0) throw new TorporError('internal', `The benchmark's "${script}" failed: ${stderr}`);
  }

  async delete(...names: string[]): Promise<void> {
    await Promise.all(names.map((name) => this.options.client.delete(name, { signal: this.options.signal })));
  }

  async sleep(name: string): Promise<HibernatedVm> {
    const { client, folder, signal } = this.options;
    await client.evict(name, { signal });
    await untilAsleep(client, name, signal);
    const vm = await this.bus.vms.find(name);
    if (!vm) throw new TorporError('internal', `The benchmark's ${name} has no record.`);
    const snapshot = await readLocal(join(folder, 'host/cache', vm.local.digest), vm.local.digest);
    const template = await readLocal(join(folder, 'host/cache', vm.template.digest), vm.template.digest);
    return { vm, restorable: { snapshot, template } };
  }

  async sample(measure: Measure, work: () => Promise<unknown>): Promise<void> {
    this.samples.add(measure, (await this.time(work)).totalMs);
  }

  async time(work: () => Promise<unknown>): Promise<Timing> {
    await setTimeout(SETTLE_MS, undefined, { signal: this.options.signal });
    const startMs = performance.now();
    const spans = await spansDuring(work);
    return {
      totalMs: performance.now() - startMs,
      phaseMs: (...phases) => coveredMs(spans.filter(({ phase }) => phases.includes(phase))),
    };
  }
}

/** Counts overlapping time once. Spans overlap because a message is sent without waiting for the thaw to finish. */
function coveredMs(spans: Span[]): number {
  let sumMs = 0;
  let reachedMs = 0;
  for (const { startMs, endMs } of spans.toSorted((a, b) => a.startMs - b.startMs)) {
    sumMs += Math.max(0, endMs - Math.max(startMs, reachedMs));
    reachedMs = Math.max(reachedMs, endMs);
  }
  return sumMs;
}
