import { z } from 'zod';
import {
  type CreateVm,
  type GivenExec,
  type RestoreVm,
  type SettleEffect,
  type TakeSnapshot,
  type UpdateVm,
  type Verdict,
} from '../../schemas/commands/table.js';
import { Effect, type EffectScope } from '../../schemas/values/effects.js';
import type { CloudEvent } from '../../schemas/events/events.js';
import type { Host } from '../../schemas/records/hosts.js';
import { LetterKey, Name } from '../../schemas/values/names.js';
import { parse } from '../../schemas/parsing/parse.js';
import type { DeadLetter } from '../../schemas/records/vm.js';
import type { ExecOutput } from '../../schemas/commands/results.js';
import type { PageRequest } from '../../schemas/requests/status.js';
import type { Timer } from '../../schemas/values/timers.js';
import {
  type Fork,
  type Letter,
  type LogPiece,
  Snapshot,
  type Template,
  Vm,
} from '../../schemas/values/views.js';
import { findBusUrl, namedBusUrl } from '../bus/connection/address.js';
import { Bus } from '../bus/bus.js';
import type { Credentials } from '../bus/connection/credentials.js';
import { readDeadLetter } from '../bus/repositories/dead-letters.js';
import type { StoredEvent } from '../bus/repositories/events.js';
import type { BuildOptions } from './templates/build.js';
import { type EventOptions, storedEvents } from './events.js';
import { runExec, runLive } from './calls/exec.js';
import { VmHandle } from './handle.js';
import { type DrainOptions, orderHost } from './calls/hosts.js';
import { toRequestId } from './calls/ids.js';
import { assertKnown, REQUEST } from './calls/known-options.js';
import { type Ends, type ExecStreams, writeTo } from './calls/live-exec.js';
import {
  type Body,
  messageTo,
  post,
  type PostOptions,
  send,
  type SendOptions,
  wholeBody,
} from './calls/messages.js';
import { OutboundLetters } from './outbound-letters.js';
import { type Reply, toReply } from './calls/reply.js';
import { ask, commandTo, type RequestOptions, runCommand, split } from './calls/requests.js';
import { Restored } from './calls/restored.js';
import { Signalled } from './calls/signalled.js';
import { allPages, askStatus, type LogOptions, readLogs } from './calls/status.js';
import {
  type Delivery,
  type Item,
  type Source,
  subscribe,
  type SubscribeOptions,
  type Subscription,
  unsubscribe,
} from './subscriptions.js';
import type { CommandLine } from './workbench/commands.js';

const WithVm = z.object({ vm: Vm });
const WithSnapshot = z.object({ snapshot: Snapshot });

export interface ConnectOptions extends Credentials {
  /** The default is `NATS_URL`, or else the bus of `torpor up`. */
  url?: string | undefined;
}

export type CreateOptions = Omit<z.input<typeof CreateVm>, 'vm'> & RequestOptions;

export type UpdateOptions = Omit<z.input<typeof UpdateVm>, 'vm'> & RequestOptions;

export type ExecOptions = Omit<GivenExec, 'vm' | 'command' | 'live'> & RequestOptions;
export type LiveExecOptions = Omit<ExecOptions, 'stdin' | 'encoding' | 'background'> & ExecStreams;

export async function connect({ url, ...credentials }: ConnectOptions = {}): Promise<Torpor> {
  // The variables are for another bus than that of `torpor up`.
  const environment = namedBusUrl(url) === undefined ? {} : process.env;
  return new Torpor(
    await Bus.connect({ url: await findBusUrl(url), name: 'torpor client', credentials, environment }),
  );
}

/** Every method rejects with a `TorporError` when Torpor refuses or fails a request. */
export class Torpor {
  readonly outboundLetters: OutboundLetters;
  readonly #bus: Bus;

  /** Use `connect`. */
  constructor(bus: Bus) {
    this.#bus = bus;
    this.outboundLetters = new OutboundLetters(bus);
  }

  /** For the gateway's own records. The package exports this class only as a type, so users cannot call it. */
  static busOf(client: Torpor): Bus {
    return client.#bus;
  }

  /** The workbench and the branches of a VM. This asks nothing of the bus. */
  vm(name: string): VmHandle {
    return new VmHandle({ client: this, bus: this.#bus, name: parse(Name, name, 'VM name') });
  }

  /** Starts a VM from a template, or forks it from a snapshot. The same request again succeeds. */
  async create(vm: string, options: CreateOptions = {}): Promise<Vm> {
    const [fields, asked] = split(options);
    return (
      await runCommand(this.#bus, { subject: 'vm.create', body: { vm, ...fields }, result: WithVm }, asked)
    ).vm;
  }

  /** Wakes the VM if need be, and waits for its agent's answer. Anything but text or bytes is sent as JSON. */
  async send(vm: string, message: Body, options: SendOptions = {}): Promise<Reply> {
    assertKnown('send', options, [...REQUEST, 'template', 'snapshot', 'headers', 'onChunk']);
    return send(this.#bus, vm, message, options);
  }

  /** Like `send`, but gives the message's id as soon as the bus has it. `wait` is for that, and is `30s` by default. */
  async post(vm: string, message: Body, options: PostOptions = {}): Promise<string> {
    assertKnown('post', options, [...REQUEST, 'template', 'snapshot', 'headers']);
    return post(messageTo(this.#bus, parse(Name, vm, 'VM name'), message, options), options);
  }

  /** Queues a signal and returns its id without waiting. */
  async postSignal(vm: string, key: string, data?: unknown, options: RequestOptions = {}): Promise<string> {
    assertKnown('postSignal', options, REQUEST);
    return post(commandTo(this.#bus, 'vm.signal', { vm, key, data }), options);
  }

  /** Runs a command, at most once. An exit code other than 0 is a result, not an error. */
  exec(vm: string, command: CommandLine, options: ExecOptions = {}): Promise<ExecOutput> {
    const [fields, asked] = split(options);
    return runExec(this.#bus, { vm, command, ...fields }, asked);
  }

  /**
   * Like `exec`, with input and output of any size passed on as they come.
   * Aborting the signal kills the command. One that is still queued 3 s later will run for up to 30 s.
   */
  async execLive(
    vm: string,
    command: CommandLine,
    { stdin, stdout, stderr, onControl, ...options }: LiveExecOptions,
  ): Promise<ExecOutput> {
    const [fields, asked] = split(options);
    const outputs = { stdout, stderr };
    const ends: Ends = { stdin: stdin ?? [], onOutput: (stream, data) => writeTo(outputs[stream], data) };
    const { control, ended } = runLive(this.#bus, { vm, command, ...fields }, ends, asked);
    onControl?.(control);
    return ended;
  }

  /** Captures the VM, which runs on or stays asleep. Without a name, one is made up. */
  async snapshot(
    vm: string,
    options: { name?: string | undefined } & Pick<TakeSnapshot, 'ttl' | 'forks'> & RequestOptions = {},
  ): Promise<Snapshot> {
    const [{ name, ...fields }, asked] = split(options);
    const body = { vm, snapshot: name, ...fields };
    return (await runCommand(this.#bus, { subject: 'snapshot.take', body, result: WithSnapshot }, asked))
      .snapshot;
  }

  /** Wakes the VM, or with `snapshot` makes it continue from that. With `boot` it keeps only its disk, as a rescue. */
  async restore(vm: string, options: Omit<RestoreVm, 'vm'> & RequestOptions = {}): Promise<Restored> {
    const [fields, asked] = split(options);
    return runCommand(this.#bus, { subject: 'vm.restore', body: { vm, ...fields }, result: Restored }, asked);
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
    assertKnown('delete', options, REQUEST);
    return (await runCommand(this.#bus, { subject: 'vm.delete', body: { vm }, result: WithVm }, options)).vm;
  }

  /** VMs that were forked from it are not affected. */
  async deleteSnapshot(snapshot: string, options: RequestOptions = {}): Promise<Snapshot> {
    assertKnown('deleteSnapshot', options, REQUEST);
    return (
      await runCommand(
        this.#bus,
        { subject: 'snapshot.delete', body: { snapshot }, result: WithSnapshot },
        options,
      )
    ).snapshot;
  }

  /** Interrupts the message in progress, or with `message` the one of that id. Gives its id, or null if there was none. */
  async cancel(
    vm: string,
    options: { message?: string | undefined } & RequestOptions = {},
  ): Promise<string | null> {
    assertKnown('cancel', options, [...REQUEST, 'message']);
    const { message, ...asked } = options;
    const body = { vm, id: message === undefined ? undefined : toRequestId(message) };
    const result = z.object({ message: Name.nullable() });
    return (await runCommand(this.#bus, { subject: 'vm.cancel', body, result }, asked)).message;
  }

  /** Ends one `wait` of the agent's on that key, now or when it comes. `wasWaiting` says which. */
  async signal(vm: string, key: string, data?: unknown, options: RequestOptions = {}): Promise<Signalled> {
    assertKnown('signal', options, REQUEST);
    return runCommand(
      this.#bus,
      { subject: 'vm.signal', body: { vm, key, data }, result: Signalled },
      options,
    );
  }

  /** Puts a verdict on a branch in its events, without waking it. */
  async judge(vm: string, options: Verdict & RequestOptions): Promise<Vm> {
    const [fields, asked] = split(options);
    return (
      await runCommand(this.#bus, { subject: 'vm.judge', body: { vm, ...fields }, result: WithVm }, asked)
    ).vm;
  }

  /** Says how an unknown effect ended, without waking the VM. */
  async settleEffect(
    vm: string,
    key: string,
    options: Omit<SettleEffect, 'vm' | 'key'> & RequestOptions,
  ): Promise<Effect> {
    const [fields, asked] = split(options);
    const result = z.object({ effect: Effect });
    const { effect } = await runCommand(
      this.#bus,
      { subject: 'effect.settle', body: { vm, key, ...fields }, result },
      asked,
    );
    return { ...effect, result: fields.result };
  }

  /** Puts the message back in the inbox, and gives its new id. `reply` waits for the answer. */
  async resendLetter(vm: string, letter: string, options: RequestOptions = {}): Promise<string> {
    assertKnown('resendLetter', options, REQUEST);
    const result = z.object({ message: Name });
    return (await runCommand(this.#bus, { subject: 'letter.resend', body: { vm, letter }, result }, options))
      .message;
  }

  async deleteLetter(vm: string, letter: string, options: RequestOptions = {}): Promise<void> {
    assertKnown('deleteLetter', options, REQUEST);
    await runCommand(
      this.#bus,
      { subject: 'letter.delete', body: { vm, letter }, result: z.object({}) },
      options,
    );
  }

  /** Waits for the answer to a message that was sent earlier. */
  async reply(vm: string, id: string, options: Pick<RequestOptions, 'wait' | 'signal'> = {}): Promise<Reply> {
    assertKnown('reply', options, REQUEST);
    const heard = await ask(
      this.#bus,
      { kind: 'reply', name: parse(Name, vm, 'VM name') },
      { ...options, id },
    );
    return toReply(heard.id, heard);
  }

  /** Has a host build the template that a file describes. A failure leaves the last version in place. */
  async buildTemplate(path: string, options: BuildOptions = {}): Promise<Template> {
    assertKnown('buildTemplate', options, ['onProgress', 'signal']);
    // Only a build needs YAML and tar.
    return (await import('./templates/build.js')).buildTemplate(this.#bus, path, options);
  }

  /** One version, such as `bot@8`, or all. VMs that stand on them go on. Gives the versions. */
  async deleteTemplate(template: string, options: RequestOptions = {}): Promise<number[]> {
    assertKnown('deleteTemplate', options, REQUEST);
    const result = z.object({ versions: z.array(z.int()) });
    return (await runCommand(this.#bus, { subject: 'template.delete', body: { template }, result }, options))
      .versions;
  }

  /** Moves a host's VMs to others. It then takes none until it is resumed or restarted. */
  async drainHost(id: string, options: DrainOptions = {}): Promise<Host> {
    assertKnown('drainHost', options, [...REQUEST, 'grace']);
    return orderHost(this.#bus, id, { op: 'drain', grace: options.grace }, options);
  }

  async resumeHost(id: string, options: Omit<DrainOptions, 'grace'> = {}): Promise<Host> {
    assertKnown('resumeHost', options, REQUEST);
    return orderHost(this.#bus, id, { op: 'resume' }, options);
  }

  /** Does not wake the VM. Nor does anything below. */
  async get(vm: string, options?: never): Promise<Vm> {
    assertKnown('get', options);
    return (await askStatus(this.#bus, 'status.vm.get', { vm: parse(Name, vm, 'VM name') })).vm;
  }

  /** Every VM that is not deleted, by name. */
  async list(options?: never): Promise<Vm[]> {
    assertKnown('list', options);
    return allPages(
      (after?: string) => askStatus(this.#bus, 'status.vm.list', { after }),
      ({ vms }) => vms,
    );
  }

  /** One page of them. It can be short and still have a `next`, which is the `after` of the page that follows. */
  async listPage(page: PageRequest = {}): Promise<{ vms: Vm[]; next: string | null }> {
    const { vms, next } = await askStatus(this.#bus, 'status.vm.list', page);
    return { vms, next };
  }

  async listHosts(options?: never): Promise<Host[]> {
    assertKnown('listHosts', options);
    return allPages(
      (after?: string) => askStatus(this.#bus, 'status.host.list', { after }),
      ({ hosts }) => hosts,
    );
  }

  async listSnapshots(options?: never): Promise<Snapshot[]> {
    assertKnown('listSnapshots', options);
    return allPages(
      (after?: string) => askStatus(this.#bus, 'status.snapshot.list', { after }),
      ({ snapshots }) => snapshots,
    );
  }

  /** Oldest first: those of this VM, or all that share its first ancestor. */
  async listForks(
    vm: string,
    options: { scope?: 'children' | 'family' | undefined; limit?: number | undefined } = {},
  ): Promise<Fork[]> {
    assertKnown('listForks', options, ['scope', 'limit']);
    const { scope, limit } = options;
    return allPages(
      (after?: number) => askStatus(this.#bus, 'status.fork.list', { vm, scope, after }),
      ({ forks }) => forks,
      limit,
    );
  }

  /** Every version of each. */
  async listTemplates(options?: never): Promise<Template[]> {
    assertKnown('listTemplates', options);
    return allPages(
      (after?: string) => askStatus(this.#bus, 'status.template.list', { after }),
      ({ templates }) => templates,
    );
  }

  async listEffects(vm: string, options: { scope?: EffectScope | undefined } = {}): Promise<Effect[]> {
    assertKnown('listEffects', options, ['scope']);
    const { scope } = options;
    return allPages(
      (after?: number) => askStatus(this.#bus, 'status.effect.list', { vm, scope, after }),
      ({ effects }) => effects,
    );
  }

  async listTimers(vm: string, options?: never): Promise<Timer[]> {
    assertKnown('listTimers', options);
    return (await askStatus(this.#bus, 'status.timer.list', { vm })).timers;
  }

  /** The dead letters of one VM, or of all, oldest first. */
  async listLetters(vm?: string, options?: never): Promise<Letter[]> {
    assertKnown('listLetters', options);
    return allPages(
      (after?: number) => askStatus(this.#bus, 'status.letter.list', { vm, after }),
      ({ letters }) => letters,
    );
  }

  async readLetter(
    vm: string,
    letter: string,
  ): Promise<Pick<DeadLetter, 'id' | 'headers' | 'error' | 'attempts'> & { data: Uint8Array }> {
    const { id, headers, error, attempts, data } = await readDeadLetter(
      this.#bus,
      vm,
      parse(LetterKey, letter, 'letter'),
    );
    return { id, headers, error, attempts, data: await wholeBody(this.#bus, vm, { headers, data }) };
  }

  /** The agent's stdout and stderr, oldest first. */
  logs(vm: string, options: LogOptions = {}): AsyncGenerator<LogPiece> {
    return readLogs(this.#bus, vm, options);
  }

  /** The stored events, oldest first. One can come twice, under the same id. */
  async *events(options: EventOptions = {}): AsyncGenerator<CloudEvent> {
    for await (const { event } of storedEvents(this.#bus, options)) yield event;
  }

  /** The same, each with its place in the stream, for a reader that keeps its own position. */
  storedEvents(options: EventOptions = {}): AsyncGenerator<StoredEvent> {
    return storedEvents(this.#bus, options);
  }

  /**
   * Calls `handle` at least once for each event, reply or outbox message, and again later if it throws.
   * The bus keeps the position under `name`, so the next subscriber of that name goes on where this one stopped.
   */
  subscribe<S extends Source = 'events'>(
    name: string,
    handle: (item: Item<S>, delivery: Delivery) => unknown,
    options: SubscribeOptions<S> = {},
  ): Promise<Subscription> {
    return subscribe(this.#bus, name, handle, options);
  }

  /** Forgets that position. False if there was none. */
  async unsubscribe(name: string, source: Source = 'events'): Promise<boolean> {
    return unsubscribe(this.#bus, name, source);
  }

  /** False during an outage, which calls wait out for 10 s or more. */
  get isConnected(): boolean {
    return this.#bus.isConnected;
  }

  close(): Promise<void> {
    return this.#bus.close();
  }
}
