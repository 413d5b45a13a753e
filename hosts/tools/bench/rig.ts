import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { TorporError } from '../../../schemas/errors.js';
import type { VmData } from '../../../schemas/records/vm.js';
import type { Bus } from '../../../src/bus/bus.js';
import { vmTable } from '../../../src/bus/storage/table.js';
import type { CreateOptions, Torpor } from '../../../src/client/client.js';
import type { Driver } from '../../drivers/driver.js';
import { remove } from '../../snapshots/extents/files.js';
import { untilAsleep } from '../local/inspect.js';
import { type LocalSnapshot, readLocal } from '../../snapshots/cache/local.js';
import { newToken } from '../../worker/machines/guest.js';
import type { Restorable } from '../../worker/snapshots/snapshots.js';
import { type Span, spansDuring } from '../../worker/monitor/spans.js';
import { Samples } from './samples.js';

/** For what the run before has left to finish, such as the removal of its files. */
const SETTLE_MS = 50;

/** A private bus and host in this process, with their data in `folder`. */
export interface Setting {
  client: Torpor;
  url: string;
  folder: string;
  signal: AbortSignal;
  /** Of the agent. */
  command: string[];
  /** How many samples a quick measure gets. Slow ones get a share of that. */
  runs: number;
  cycles: number;
}

/** A hibernated VM, as its host has it. */
export interface Sleeper {
  vm: VmData;
  restorable: Restorable;
}

export interface Timing {
  totalMs: number;
  /** Of the machine's and the guest's work. */
  phaseMs(...phases: Span['phase'][]): number;
}

export class Rig {
  readonly samples = new Samples();

  constructor(
    readonly setting: Setting,
    readonly bus: Bus,
    /** The same as the host's. */
    readonly driver: Driver,
  ) {}

  /** For this share of the runs. Rounds count from 1. */
  async repeat(share: number, work: (round: number) => Promise<void>): Promise<void> {
    for (let round = 1; round <= Math.ceil(this.setting.runs * share); round++) {
      this.setting.signal.throwIfAborted();
      await work(round);
    }
  }

  newFolder(): string {
    return join(this.setting.folder, 'bare', newToken());
  }

  async inFolder<T>(use: (folder: string) => Promise<T>): Promise<T> {
    const folder = this.newFolder();
    await mkdir(folder, { recursive: true });
    return use(folder).finally(() => remove(folder));
  }

  /** It has answered one message. */
  async newAgent(name: string, options: CreateOptions = { command: this.setting.command }): Promise<void> {
    // A checkpoint of its own would disturb the measure, or be taken for the snapshot that is measured.
    await this.setting.client.create(name, { checkpoint: 'never', ...options, signal: this.setting.signal });
    await this.send(name);
  }

  /** A snapshot of an agent that is running. */
  async agentSnapshot(name: string): Promise<string> {
    await this.newAgent(name);
    await this.setting.client.snapshot(name, { name, signal: this.setting.signal });
    await this.delete(name);
    return name;
  }

  async send(name: string): Promise<void> {
    await this.setting.client.send(name, 'ping', { signal: this.setting.signal });
  }

  async sh(name: string, script: string): Promise<void> {
    const { client, signal } = this.setting;
    const { exitCode, stderr } = await client.exec(name, ['sh', '-ec', script], { signal });
    if (exitCode !== 0) throw new TorporError('internal', `The benchmark's "${script}" failed: ${stderr}`);
  }

  async delete(...names: string[]): Promise<void> {
    await Promise.all(names.map((name) => this.setting.client.delete(name, { signal: this.setting.signal })));
  }

  async sleep(name: string): Promise<Sleeper> {
    const { client, folder, signal } = this.setting;
    await client.evict(name, { signal });
    await untilAsleep(client, name, signal);
    const vm = (await vmTable(this.bus).get(name))?.value.vm;
    if (!vm) throw new TorporError('internal', `The benchmark's ${name} has no record.`);
    const cached = (digest: string): Promise<LocalSnapshot> =>
      readLocal(join(folder, 'host/cache', digest), digest);
    return {
      vm,
      restorable: { snapshot: await cached(vm.local.digest), template: await cached(vm.template.digest) },
    };
  }

  async time(work: () => Promise<unknown>): Promise<Timing> {
    await setTimeout(SETTLE_MS, undefined, { signal: this.setting.signal });
    const startMs = performance.now();
    const spans = await spansDuring(work);
    return {
      totalMs: performance.now() - startMs,
      phaseMs: (...phases) => coveredMs(spans.filter(({ phase }) => phases.includes(phase))),
    };
  }
}

/** A message is sent behind its thaw without waiting, so the two overlap. */
function coveredMs(spans: Span[]): number {
  let [sumMs, reachedMs] = [0, 0];
  for (const { startMs, endMs } of spans.toSorted((a, b) => a.startMs - b.startMs)) {
    sumMs += Math.max(0, endMs - Math.max(startMs, reachedMs));
    reachedMs = Math.max(reachedMs, endMs);
  }
  return sumMs;
}
