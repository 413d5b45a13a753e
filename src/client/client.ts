import { z } from 'zod';
import {
  type CreateVm,
  DEFAULT_EXEC_TIMEOUT,
  type ExecVm,
  type RestoreVm,
  type UpdateVm,
} from '../../schemas/commands.js';
import { durationMs, PositiveDuration } from '../../schemas/duration.js';
import { hasCode, TorporError } from '../../schemas/errors.js';
import type { CloudEvent } from '../../schemas/events.js';
import { HEADER, type HeaderList } from '../../schemas/headers.js';
import { Name } from '../../schemas/names.js';
import { parse } from '../../schemas/parse.js';
import { ExecOutput } from '../../schemas/results.js';
import { STATUS } from '../../schemas/status.js';
import { Snapshot, Vm } from '../../schemas/views.js';
import { findBusUrl } from '../bus/address.js';
import { Bus } from '../bus/bus.js';
import { readEvents } from '../bus/events.js';
import { encodeJson } from '../bus/messages.js';
import { request } from '../bus/rpc.js';
import { getVm, listSnapshots, listVms } from '../bus/status.js';
import { subjects } from '../bus/subjects.js';
import { toRequestId } from './ids.js';
import { type ExecStreams, LiveExec } from './live-exec.js';
import { type Reply, toReply } from './reply.js';
import { ask, DEFAULT_WAIT, type RequestOptions, runCommand, WaitError } from './requests.js';

const WithVm = z.object({ vm: Vm });
const WithSnapshot = z.object({ snapshot: Snapshot });
const EventType = z
  .string()
  .transform((type) => type.replace(/^torpor\./, ''))
  .pipe(z.string().regex(/^([a-z]+|\*)\.([a-z]+|\*)$/, 'use a type such as "vm.restored" or "exec.*"'));

export interface ConnectOptions {
  /** The default is `NATS_URL`, or else the bus of `torpor up`. */
  url?: string | undefined;
}

export type CreateOptions = Omit<CreateVm, 'vm'> & RequestOptions;

export type UpdateOptions = Omit<UpdateVm, 'vm'> & RequestOptions;

export interface SendOptions extends RequestOptions {
  /** Creates the VM from this template if it does not exist. */
  template?: string | undefined;
  /** Creates the VM from this snapshot if it does not exist. */
  snapshot?: string | undefined;
  /** The agent gets these. */
  headers?: Record<string, string> | undefined;
}

export type ExecOptions = Omit<ExecVm, 'vm' | 'command' | 'live'> & RequestOptions;
export type LiveExecOptions = Omit<ExecOptions, 'stdin' | 'encoding'> & ExecStreams;

export interface EventOptions {
  vm?: string | undefined;
  /** Such as `vm.restored` or `exec.*`. */
  type?: string | undefined;
  /** Go on after the stored events, until the signal is aborted or the loop is left. */
  follow?: boolean | undefined;
  signal?: AbortSignal | undefined;
}

export async function connect({ url }: ConnectOptions = {}): Promise<Torpor> {
  return new Torpor(await Bus.connect({ url: await findBusUrl(url), name: 'torpor client' }));
}

/** Every method rejects with a `TorporError` when Torpor refuses or fails a request. */
export class Torpor {
  readonly #bus: Bus;

  /** Use `connect`. */
  constructor(bus: Bus) {
    this.#bus = bus;
  }

  /** Starts a VM from a template, or forks it from a snapshot. The same request again succeeds. */
  async create(vm: string, options: CreateOptions = {}): Promise<Vm> {
    const [fields, asked] = split(options);
    return (
      await runCommand(this.#bus, { subject: 'vm.create', body: { vm, ...fields }, result: WithVm }, asked)
    ).vm;
  }

  /** Wakes the VM if need be, and waits for its agent's answer. Anything but text or bytes is sent as JSON. */
  async send(vm: string, message: string | Uint8Array | object, options: SendOptions = {}): Promise<Reply> {
    const headers: HeaderList = Object.entries(options.headers ?? {});
    if (options.template !== undefined) headers.push([HEADER.template, options.template]);
    if (options.snapshot !== undefined) headers.push([HEADER.snapshot, options.snapshot]);
    const isJson = typeof message !== 'string' && !(message instanceof Uint8Array);
    if (isJson && !headers.some(([name]) => /^content-type$/i.test(name)))
      headers.push([HEADER.contentType, 'application/json']);
    const data =
      typeof message === 'string'
        ? Buffer.from(message)
        : message instanceof Uint8Array
          ? message
          : encodeJson(message);
    // To the server these are orders, such as to drop the message as a duplicate.
    const safe = headers.filter(([name]) => !/^nats-/i.test(name));
    const name = parse(Name, vm, 'VM name');
    const heard = await ask(
      this.#bus,
      { kind: 'reply', name, subject: subjects.inbox(name), data, headers: safe },
      options,
    );
    return toReply(heard.id, heard);
  }

  /** Runs a command, at most once. An exit code other than 0 is a result, not an error. */
  exec(vm: string, command: string[], options: ExecOptions = {}): Promise<ExecOutput> {
    return this.#exec({ vm, command }, options);
  }

  /**
   * Like `exec`, with input and output of any size passed on as they come.
   * Aborting the signal kills the command. One that is still queued 3 s later will run for up to 30 s.
   */
  async execLive(
    vm: string,
    command: string[],
    { stdin, stdout, stderr, ...options }: LiveExecOptions,
  ): Promise<ExecOutput> {
    const id = toRequestId(options.id);
    const live = new LiveExec(this.#bus, subjects.liveExec(parse(Name, vm, 'VM name'), id));
    const failed = new AbortController();
    const signal = AbortSignal.any([failed.signal, ...(options.signal ? [options.signal] : [])]);
    live.pump({ stdin, stdout, stderr }).catch((error: unknown) => {
      failed.abort(error);
    });
    try {
      return await this.#exec({ vm, command, live: true }, { ...options, id, signal });
    } catch (error) {
      // Any other error is the command's own result.
      if (!signal.aborted && !(error instanceof WaitError)) throw error;
      await live.kill();
      if (signal.aborted) throw error;
      throw new TorporError(
        'timeout',
        'The command did not end within the wait, and was told to stop. Wait longer.',
      );
    } finally {
      live.close();
    }
  }

  /** Captures the VM, which runs on or stays asleep. Without a name, one is made up. */
  async snapshot(
    vm: string,
    options: { name?: string | undefined } & RequestOptions = {},
  ): Promise<Snapshot> {
    const [{ name, ...fields }, asked] = split(options);
    const body = { vm, snapshot: name, ...fields };
    return (await runCommand(this.#bus, { subject: 'snapshot.take', body, result: WithSnapshot }, asked))
      .snapshot;
  }

  /** Wakes the VM, or with `snapshot` makes it continue from that. With `boot` it keeps only its disk, as a rescue. */
  async restore(vm: string, options: Omit<RestoreVm, 'vm'> & RequestOptions = {}): Promise<Vm> {
    const [fields, asked] = split(options);
    return (
      await runCommand(this.#bus, { subject: 'vm.restore', body: { vm, ...fields }, result: WithVm }, asked)
    ).vm;
  }

  /** Changes options without waking or rebooting the VM. `memoryMib` can only grow. */
  async update(vm: string, options: UpdateOptions): Promise<Vm> {
    const [fields, asked] = split(options);
    return (
      await runCommand(this.#bus, { subject: 'vm.update', body: { vm, ...fields }, result: WithVm }, asked)
    ).vm;
  }

  /** Hibernates the VM once its agent is quiescent, or with `force` at once. */
  async evict(vm: string, options: { force?: boolean | undefined } & RequestOptions = {}): Promise<Vm> {
    const [fields, asked] = split(options);
    return (
      await runCommand(this.#bus, { subject: 'vm.evict', body: { vm, ...fields }, result: WithVm }, asked)
    ).vm;
  }

  /** Ends the VM and dead-letters its backlog. Its named snapshots stay. */
  async delete(vm: string, options: RequestOptions = {}): Promise<Vm> {
    return (await runCommand(this.#bus, { subject: 'vm.delete', body: { vm }, result: WithVm }, options)).vm;
  }

  /** VMs that were forked from it are not affected. */
  async deleteSnapshot(snapshot: string, options: RequestOptions = {}): Promise<Snapshot> {
    return (
      await runCommand(
        this.#bus,
        { subject: 'snapshot.delete', body: { snapshot }, result: WithSnapshot },
        options,
      )
    ).snapshot;
  }

  /** Does not wake the VM. */
  async get(vm: string): Promise<Vm> {
    const name = parse(Name, vm, 'VM name');
    return (
      await this.#status('status.vm.get', { vm: name }, STATUS['status.vm.get'].response, () =>
        getVm(this.#bus, name),
      )
    ).vm;
  }

  /** Every VM that is not deleted, by name. */
  list(): Promise<Vm[]> {
    return allPages(async (after) => {
      const { response } = STATUS['status.vm.list'];
      const { vms, next } = await this.#status('status.vm.list', { after }, response, () =>
        listVms(this.#bus, { after }),
      );
      return [vms, next];
    });
  }

  listSnapshots(): Promise<Snapshot[]> {
    return allPages(async (after) => {
      const { response } = STATUS['status.snapshot.list'];
      const page = await this.#status('status.snapshot.list', { after }, response, () =>
        listSnapshots(this.#bus, { after }),
      );
      return [page.snapshots, page.next];
    });
  }

  /** The stored events, oldest first. One can come twice, under the same id. */
  async *events({ vm, type, follow = false, signal }: EventOptions = {}): AsyncGenerator<CloudEvent> {
    const name = vm === undefined ? undefined : parse(Name, vm, 'VM name');
    const kind = type === undefined ? undefined : parse(EventType, type, 'event type');
    yield* readEvents(this.#bus, { name, kind, follow, signal });
  }

  close(): Promise<void> {
    return this.#bus.close();
  }

  #exec(command: Pick<ExecVm, 'vm' | 'command' | 'live'>, options: ExecOptions): Promise<ExecOutput> {
    const [fields, asked] = split(options);
    const timeout = parse(PositiveDuration, fields.timeout ?? DEFAULT_EXEC_TIMEOUT, 'timeout');
    const wait =
      asked.wait ??
      (timeout === 'never'
        ? timeout
        : `${Math.ceil((durationMs(timeout) + durationMs(DEFAULT_WAIT)) / 60_000)}m`);
    return runCommand(
      this.#bus,
      { subject: 'vm.exec', body: { ...command, ...fields }, result: ExecOutput },
      { ...asked, wait },
    );
  }

  /** With no host to ask, the records are read directly. */
  async #status<T>(
    subject: keyof typeof STATUS,
    body: object,
    response: z.ZodType<T>,
    direct: () => Promise<T>,
  ): Promise<T> {
    try {
      return await request(this.#bus, subject, body, response);
    } catch (error) {
      if (hasCode(error, 'no_host', 'timeout')) return direct();
      throw error;
    }
  }
}

/** What is not ours goes into the command, so that a misspelt option is refused by name. */
function split<T extends RequestOptions>(options: T): [Omit<T, keyof RequestOptions>, RequestOptions] {
  const { id, wait, signal, traceparent, ...fields } = options;
  return [fields, { id, wait, signal, traceparent }];
}

async function allPages<T>(read: (after: string | undefined) => Promise<[T[], string | null]>): Promise<T[]> {
  const items: T[] = [];
  for (let after: string | undefined; ;) {
    const [page, next] = await read(after);
    items.push(...page);
    if (next === null) return items;
    after = next;
  }
}
