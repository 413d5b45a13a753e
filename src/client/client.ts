// The SDK's client. Each method checks its options, and hands the work to calls/ or to a neighbouring file.
import type { ExecOutput } from '../../schemas/commands/results.js';
import type { CommandBody, CommandResult, CommandSubject } from '../../schemas/commands/table.js';
import type { Effect, EffectScope } from '../../schemas/values/effects.js';
import type { EventKind, KnownEvent, TorporEvent } from '../../schemas/events/events.js';
import { toTime } from '../../schemas/values/duration.js';
import { momentMs } from '../../schemas/values/moment.js';
import { parse } from '../../schemas/parsing/parse.js';
import { Source } from '../../schemas/records/gateway.js';
import type { Host } from '../../schemas/records/hosts.js';
import type { PageRequest } from '../../schemas/requests/status.js';
import { Principal } from '../../schemas/tunnel/control.js';
import { type Sender, senderToText } from '../../schemas/values/sender.js';
import type { Timer } from '../../schemas/values/timers.js';
import type { Fork, Letter, LogPiece, Snapshot, Template, Vm } from '../../schemas/values/views.js';
import { findBusUrl, explicitBusUrl } from '../bus/connection/address.js';
import { Bus } from '../bus/bus.js';
import type { Credentials } from '../bus/connection/credentials.js';
import { call, prepareCommand, runExec } from './calls/commands.js';
import { type LetterContent, readLetter } from './calls/dead-letters.js';
import { type DrainOptions, orderHost } from './calls/hosts.js';
import { parseVmName, toRequestId } from './calls/ids.js';
import { type ExecStreams, type OutputStream, runLive, writeTo } from './calls/live-exec.js';
import { prepareMessage, send, toReply } from './calls/messages.js';
import type { MessageBody, PostOptions, Reply, SendOptions } from './calls/messages.js';
import { assertKnown, REQUEST_OPTIONS, type RequestOptions, splitOptions } from './calls/options.js';
import { submitAndWait, submitOnly } from './calls/requests.js';
import { type Restored, toRestored } from './calls/restored.js';
import { getVm, listAll, type LogOptions, readLogs, readStatus } from './calls/status.js';
import { type EventOptions, type StoredEvent, storedEvents } from './events.js';
import { ACTING_FOR, GATEWAY_RECORDS, GatewayRecords } from './gateway-records.js';
import { VmHandle } from './handle.js';
import { OutboundLetters } from './outbound-letters.js';
import { type Handler, subscribe, type SubscribeOptions, type Subscription } from './subscriptions.js';
import type { BuildOptions } from './templates/build.js';
import { closeTunnels } from './tunnel/pool.js';
import { Webhooks } from './webhooks/webhooks.js';
import type { CommandLine } from './workbench/commands.js';

export interface ConnectOptions extends Credentials {
  /** The address of the NATS server. The default is `NATS_URL`, or else the bus of `torpor up`. */
  url?: string | undefined;
}

export interface HandleOptions {
  /** A label for the events `tunnel.opened` and `tunnel.closed`. Nothing checks it. The default is the user of the bus. */
  principal?: string | undefined;
}

/** The options of a method: its command's body without the fields that are arguments, and the request options. */
type OptionsOf<S extends CommandSubject, Argument extends string = never> = RequestOptions &
  Omit<CommandBody<S>, 'vm' | Argument>;

export type CreateOptions = OptionsOf<'vm.create'>;
export type UpdateOptions = OptionsOf<'vm.update'>;
export type RestoreOptions = OptionsOf<'vm.restore', 'at'> & {
  /** A `Date`, a time such as `2026-03-01T12:00:00Z`, or how long ago, such as `10m`. */
  at?: Date | string | undefined;
};
export type SnapshotOptions = OptionsOf<'snapshot.take', 'snapshot'> & { name?: string | undefined };
export type ExecOptions = OptionsOf<'vm.exec', 'command' | 'live'>;
export type LiveExecOptions = Omit<ExecOptions, 'stdin' | 'encoding' | 'background'> & ExecStreams;

/** A VM after a signal. */
export interface Signalled extends Vm {
  /** False if the signal was stored for the next wait on its key. A result that release 0.1.0 stored lacks it. */
  wasWaiting?: boolean | undefined;
}

/** Connects to Torpor's bus. It may read the environment and the folder of `torpor up`. Call `close()` on the client when you are done. */
export async function connect({ url, ...credentials }: ConnectOptions = {}): Promise<Torpor> {
  // Credentials in the environment are meant for a bus that the user named, not for that of `torpor up`.
  const environment = explicitBusUrl(url) === undefined ? {} : process.env;
  return new Torpor(
    await Bus.connect({ url: await findBusUrl(url), name: 'torpor client', credentials, environment }),
  );
}

/** Every method rejects with a `TorporError` when Torpor refuses or fails a request. */
export class Torpor {
  readonly outboundLetters: OutboundLetters;
  readonly webhooks: Webhooks;
  readonly [GATEWAY_RECORDS]: GatewayRecords;
  readonly #bus: Bus;
  readonly #acting = new Map<string, Torpor>();

  /** Use `connect`. */
  constructor(bus: Bus) {
    this.#bus = bus;
    this.outboundLetters = new OutboundLetters(bus);
    this.webhooks = new Webhooks(bus);
    this[GATEWAY_RECORDS] = new GatewayRecords(bus);
  }

  /** The result shares this client's connection, and ends with it. Do not close it. */
  [ACTING_FOR](sender: Sender): Torpor {
    const client = this.#acting.get(senderToText(sender)) ?? new Torpor(this.#bus.actingFor(sender));
    this.#acting.set(senderToText(sender), client);
    return client;
  }

  /**
   * Sends any command, and returns its result. The subject decides the types of both.
   * @example const { vm } = await torpor.call('vm.evict', { vm: 'alice', force: true }, { wait: '30s' });
   */
  async call<S extends CommandSubject>(
    subject: S,
    body: CommandBody<S>,
    options: RequestOptions = {},
  ): Promise<CommandResult<S>> {
    assertKnown('call', options, REQUEST_OPTIONS);
    return call(this.#bus, subject, body, options);
  }

  /** Returns a handle for a VM's commands, files and branches. It does not check that the VM exists. */
  vm(name: string, options: HandleOptions = {}): VmHandle {
    assertKnown('vm', options, ['principal']);
    const principal = parse(Principal.optional(), options.principal, 'principal');
    return new VmHandle({ bus: this.#bus, name: parseVmName(name), principal });
  }

  /** Starts a VM from a template, or forks it from a snapshot. Repeating the same request succeeds. */
  async create(vm: string, options: CreateOptions = {}): Promise<Vm> {
    return (await this.#callOn(vm, 'vm.create', options)).vm;
  }

  /** Wakes the VM if need be, and waits for its agent's answer. Anything but text or bytes is sent as JSON. */
  send(vm: string, message: MessageBody, options: SendOptions = {}): Promise<Reply> {
    return send(this.#bus, vm, message, options);
  }

  /** Queues a message, and returns its id once the bus has stored it. `wait` limits the storing, and is `30s` by default. */
  async post(vm: string, message: MessageBody, options: PostOptions = {}): Promise<string> {
    assertKnown('post', options, [...REQUEST_OPTIONS, 'template', 'snapshot', 'headers']);
    return submitOnly(prepareMessage(this.#bus, parseVmName(vm), message, options), options);
  }

  /** Queues a signal and returns its id without waiting. */
  async postSignal(vm: string, key: string, data?: unknown, options: RequestOptions = {}): Promise<string> {
    assertKnown('postSignal', options, REQUEST_OPTIONS);
    return submitOnly(prepareCommand(this.#bus, 'vm.signal', { vm, key, data }), options);
  }

  /** Runs a command in the VM, at most once. An exit code other than 0 is a result, not an error. */
  async exec(vm: string, command: CommandLine, options: ExecOptions = {}): Promise<ExecOutput> {
    const [fields, request] = splitOptions(options);
    return runExec(this.#bus, { vm, command, ...fields }, request);
  }

  /**
   * Like `exec`, but streams input and output of any size. Aborting the signal kills the command.
   * A command that is still queued 3 s after the abort will run for up to 30 s.
   */
  async execLive(vm: string, command: CommandLine, options: LiveExecOptions): Promise<ExecOutput> {
    const [{ stdin, stdout, stderr, onControl, ...fields }, request] = splitOptions(options);
    const onOutput = (stream: OutputStream, data: Buffer): unknown =>
      writeTo({ stdout, stderr }[stream], data);
    const streams = { stdin: stdin ?? [], onOutput };
    const { control, ended } = runLive(this.#bus, { vm, command, ...fields }, streams, request);
    onControl?.(control);
    return ended;
  }

  /** Takes a snapshot of the VM, which keeps running or stays asleep. Without a `name`, one is made up. */
  async snapshot(vm: string, options: SnapshotOptions = {}): Promise<Snapshot> {
    const [{ name, ...fields }, request] = splitOptions(options);
    return (await this.call('snapshot.take', { vm, snapshot: name, ...fields }, request)).snapshot;
  }

  /** Wakes the VM, or rolls it back to `snapshot` or to the time `at`. With `boot` it starts from its disk alone, as a rescue. */
  async restore(vm: string, options: RestoreOptions = {}): Promise<Restored> {
    const [{ at, ...fields }, request] = splitOptions(options);
    const body = { ...fields, vm, at: toTime(momentMs(at, 'at')) };
    return toRestored(await this.call('vm.restore', body, request));
  }

  /** Changes options without waking or rebooting the VM. `memoryMib` can only grow. */
  async update(vm: string, options: UpdateOptions): Promise<Vm> {
    return (await this.#callOn(vm, 'vm.update', options)).vm;
  }

  /** Hibernates the VM once its agent has no work in progress, or with `force` at once. */
  async evict(vm: string, options: OptionsOf<'vm.evict'> = {}): Promise<Vm> {
    return (await this.#callOn(vm, 'vm.evict', options)).vm;
  }

  /** Deletes the VM, and dead-letters its unanswered messages. Its named snapshots stay. */
  async delete(vm: string, options: RequestOptions = {}): Promise<Vm> {
    assertKnown('delete', options, REQUEST_OPTIONS);
    return (await this.call('vm.delete', { vm }, options)).vm;
  }

  /** Deletes a named snapshot. VMs that were forked from it are not affected. */
  async deleteSnapshot(snapshot: string, options: RequestOptions = {}): Promise<Snapshot> {
    assertKnown('deleteSnapshot', options, REQUEST_OPTIONS);
    return (await this.call('snapshot.delete', { snapshot }, options)).snapshot;
  }

  /** Cancels the message in progress, or the one whose id is `message`. Returns its id, or null if there was none. */
  async cancel(
    vm: string,
    options: { message?: string | undefined } & RequestOptions = {},
  ): Promise<string | null> {
    assertKnown('cancel', options, [...REQUEST_OPTIONS, 'message']);
    const { message, ...request } = options;
    const id = message === undefined ? undefined : toRequestId(message);
    return (await this.call('vm.cancel', { vm, id }, request)).message;
  }

  /** Ends the agent's `wait` on that key. If the agent is not waiting, the signal is stored for its next wait. */
  async signal(vm: string, key: string, data?: unknown, options: RequestOptions = {}): Promise<Signalled> {
    assertKnown('signal', options, REQUEST_OPTIONS);
    const { vm: view, wasWaiting } = await this.call('vm.signal', { vm, key, data }, options);
    return wasWaiting === undefined ? view : { ...view, wasWaiting };
  }

  /** Records a verdict on a fork as a `branch.judged` event, without waking it. */
  async judge(vm: string, options: OptionsOf<'vm.judge'>): Promise<Vm> {
    return (await this.#callOn(vm, 'vm.judge', options)).vm;
  }

  /** Records whether an effect in the state `unknown` happened, without waking the VM. */
  async settleEffect(vm: string, key: string, options: OptionsOf<'effect.settle', 'key'>): Promise<Effect> {
    const [fields, request] = splitOptions(options);
    const { effect } = await this.call('effect.settle', { vm, key, ...fields }, request);
    return { ...effect, result: fields.result };
  }

  /** Puts a dead letter's message back in the inbox. Returns its new id, which you can pass to `reply`. */
  async resendLetter(vm: string, letter: string, options: RequestOptions = {}): Promise<string> {
    assertKnown('resendLetter', options, REQUEST_OPTIONS);
    return (await this.call('letter.resend', { vm, letter }, options)).message;
  }

  async deleteLetter(vm: string, letter: string, options: RequestOptions = {}): Promise<void> {
    assertKnown('deleteLetter', options, REQUEST_OPTIONS);
    await this.call('letter.delete', { vm, letter }, options);
  }

  /** Waits for the answer to a message that was sent earlier. */
  async reply(vm: string, id: string, options: Pick<RequestOptions, 'wait' | 'signal'> = {}): Promise<Reply> {
    assertKnown('reply', options, REQUEST_OPTIONS);
    const name = parseVmName(vm);
    return toReply(await submitAndWait(this.#bus, { kind: 'reply', name }, { ...options, id }));
  }

  /** Has a host build the template that a file describes. If the build fails, the last version stays in place. */
  async buildTemplate(path: string, options: BuildOptions = {}): Promise<Template> {
    assertKnown('buildTemplate', options, ['onProgress', 'signal']);
    // This import is lazy, because only a build needs YAML and tar.
    return (await import('./templates/build.js')).buildTemplate(this.#bus, path, options);
  }

  /** Deletes one version, such as `bot@8`, or all of `bot`, and returns their numbers. VMs made from them keep working. */
  async deleteTemplate(template: string, options: RequestOptions = {}): Promise<number[]> {
    assertKnown('deleteTemplate', options, REQUEST_OPTIONS);
    return (await this.call('template.delete', { template }, options)).versions;
  }

  /** Moves a host's VMs to other hosts. It then takes no VM until it is resumed or restarted. */
  async drainHost(id: string, options: DrainOptions = {}): Promise<Host> {
    assertKnown('drainHost', options, [...REQUEST_OPTIONS, 'grace']);
    return orderHost(this.#bus, id, { op: 'drain', grace: options.grace }, options);
  }

  /** Lets a drained host take VMs again. */
  async resumeHost(id: string, options: Omit<DrainOptions, 'grace'> = {}): Promise<Host> {
    assertKnown('resumeHost', options, REQUEST_OPTIONS);
    return orderHost(this.#bus, id, { op: 'resume' }, options);
  }

  /** Returns a VM's status. Like the lists, logs and events, it wakes nothing and works while no host runs. */
  async get(vm: string, options?: never): Promise<Vm> {
    assertKnown('get', options);
    return getVm(this.#bus, vm);
  }

  /** Lists every VM that is not deleted, sorted by name. */
  async list(options?: never): Promise<Vm[]> {
    assertKnown('list', options);
    return listAll(this.#bus, 'status.vm.list', {}, (page) => page.vms);
  }

  /** Lists one page of VMs. Pass its `next` as `after` until it is null; even a short page can have a `next`. */
  async listPage(page: PageRequest = {}): Promise<{ vms: Vm[]; next: string | null }> {
    const { vms, next } = await readStatus(this.#bus, 'status.vm.list', page);
    return { vms, next };
  }

  async listHosts(options?: never): Promise<Host[]> {
    assertKnown('listHosts', options);
    return listAll(this.#bus, 'status.host.list', {}, (page) => page.hosts);
  }

  async listSnapshots(options?: never): Promise<Snapshot[]> {
    assertKnown('listSnapshots', options);
    return listAll(this.#bus, 'status.snapshot.list', {}, (page) => page.snapshots);
  }

  /** Lists a VM's own forks, oldest first. The scope `family` lists all forks that share its first ancestor. */
  async listForks(
    vm: string,
    options: { scope?: 'children' | 'family' | undefined; limit?: number | undefined } = {},
  ): Promise<Fork[]> {
    assertKnown('listForks', options, ['scope', 'limit']);
    const { scope, limit } = options;
    return listAll(this.#bus, 'status.fork.list', { vm, scope }, (page) => page.forks, limit);
  }

  /** Lists every version of every template. */
  async listTemplates(options?: never): Promise<Template[]> {
    assertKnown('listTemplates', options);
    return listAll(this.#bus, 'status.template.list', {}, (page) => page.templates);
  }

  async listEffects(vm: string, options: { scope?: EffectScope | undefined } = {}): Promise<Effect[]> {
    assertKnown('listEffects', options, ['scope']);
    return listAll(this.#bus, 'status.effect.list', { vm, scope: options.scope }, (page) => page.effects);
  }

  async listTimers(vm: string, options?: never): Promise<Timer[]> {
    assertKnown('listTimers', options);
    return (await readStatus(this.#bus, 'status.timer.list', { vm })).timers;
  }

  /** Lists the dead letters of one VM, or of all, oldest first. */
  async listLetters(vm?: string, options?: never): Promise<Letter[]> {
    assertKnown('listLetters', options);
    return listAll(this.#bus, 'status.letter.list', { vm }, (page) => page.letters);
  }

  /** Returns a dead letter's message. `letter` is the key that `listLetters` shows. */
  readLetter(vm: string, letter: string): Promise<LetterContent> {
    return readLetter(this.#bus, vm, letter);
  }

  /** Yields the agent's stdout and stderr, oldest first. */
  logs(vm: string, options: LogOptions = {}): AsyncGenerator<LogPiece> {
    return readLogs(this.#bus, vm, options);
  }

  /** Yields the stored events of one type, oldest first. An event can come twice, with the same id. */
  events<Kind extends EventKind>(options: EventOptions & { type: Kind }): AsyncGenerator<KnownEvent<Kind>>;
  /** Yields the stored events, oldest first. An event can come twice, with the same id. */
  events(options?: EventOptions): AsyncGenerator<TorporEvent>;
  async *events(options: EventOptions = {}): AsyncGenerator<TorporEvent> {
    for await (const { event } of storedEvents(this.#bus, options)) yield event;
  }

  /** Like `events`, but adds each event's `seq`, for a reader that keeps its own position. */
  storedEvents(options: EventOptions = {}): AsyncGenerator<StoredEvent> {
    return storedEvents(this.#bus, options);
  }

  /**
   * Calls `handle` at least once for each event, reply or outbox message, and again later if it throws.
   * The bus keeps the position under `name`, so the next subscriber of that name goes on where this one stopped.
   */
  subscribe<S extends Source = 'events'>(
    name: string,
    handle: Handler<S>,
    options: SubscribeOptions<S> = {},
  ): Promise<Subscription> {
    return subscribe(this.#bus, name, handle, options);
  }

  /** Deletes a subscription's position, and ends it if it is open. Returns false if there was none. */
  async unsubscribe(name: string, source: Source = 'events'): Promise<boolean> {
    return this.#bus.subscriptions.delete(parse(Source, source, 'source'), name);
  }

  /** False while the bus cannot be reached. Calls wait at least 10 s for it to come back. */
  get isConnected(): boolean {
    return this.#bus.isConnected;
  }

  /** Commands, terminals and connections that are still open end with it. */
  async close(): Promise<void> {
    await closeTunnels(this.#bus);
    await this.#bus.close();
  }

  /** Sends a command whose body is the VM's name and the method's options. */
  #callOn<S extends CommandSubject>(
    vm: string,
    subject: S,
    options: OptionsOf<S>,
  ): Promise<CommandResult<S>> {
    const [fields, request] = splitOptions<RequestOptions>(options);
    return this.call(subject, { vm, ...fields } as CommandBody<S>, request);
  }
}
