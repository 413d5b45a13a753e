// Runs an agent for `torpor try`: on this machine, with the worker's supervisor but without a VM or a bus.
import { randomBytes } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { SendSignal } from '../../../schemas/commands/vm/signal.js';
import type { Params } from '../../../schemas/guest/protocol.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { TimerEntry } from '../../../schemas/records/agent.js';
import { durationMsOrNull, setLongTimeout } from '../../../schemas/values/duration.js';
import { HEADER, type HeaderList } from '../../../schemas/values/headers.js';
import { httpAppOf } from '../../../schemas/values/http-app.js';
import type { Options } from '../../../schemas/values/options.js';
import { agentProgram } from '../../../src/lifecycle/agent-program.js';
import { SupervisorLink } from '../../guest/channel/supervisor/link.js';
import { type AgentOutput, InMemoryHost } from './in-memory-host.js';
import { provideLibraries } from './launch.js';
import { LocalRelay } from './local-relay.js';

/** The hint below is shown if the agent has not asked for its first message in this time. */
const NOT_SERVING_MS = 10_000;
const NOT_SERVING_HINT =
  'The agent has not asked for a message yet. It must call serve() of the library or GET /next, or run under torpor-each.';

interface LocalAgentOptions extends Pick<Options, 'http' | 'env' | 'timeout' | 'maxAttempts'> {
  command: string[];
  secrets: Record<string, string>;
  onOutput: (output: AgentOutput) => void;
  /** Returns once `onOutput` can take more. Until then the agent's calls wait, and only the end of its log is kept. */
  untilRoom: () => Promise<void>;
}

interface QueuedMessage {
  id: string;
  body: Buffer;
  headers: HeaderList;
  /** How many times it has come back after it was set aside. */
  returns: number;
  isCancelled?: boolean;
}

export class LocalAgent {
  readonly #link: SupervisorLink;
  readonly #relay: LocalRelay;
  readonly #env: Record<string, string>;
  readonly #host: InMemoryHost;
  readonly #inbox: QueuedMessage[] = [];
  /** A message stays here from when it is sent until it ends, also while it is set aside. */
  readonly #unfinished = new Map<string, QueuedMessage>();
  readonly #changes = new EventEmitter<{ change: [] }>();
  /** The attempt that the supervisor has been given and has not ended. */
  #delivery: { queued: QueuedMessage; attempt: number } | undefined;
  #isClosed = false;
  #sentCount = 0;
  #generation = { token: '', counter: 0 };

  private constructor(
    private readonly options: LocalAgentOptions,
    private readonly path: string,
  ) {
    this.#env = { ...provideLibraries(path), ...options.env };
    this.#relay = new LocalRelay(path);
    this.#link = new SupervisorLink((reason) =>
      this.#emit({ kind: 'note', text: `The trial stopped: ${reason}.` }),
    );
    this.#link.attach(this.#relay.channel);
    this.#host = new InMemoryHost(
      this.#link,
      (output) => this.#emit(output),
      (timer) => this.#sendTimer(timer),
      (id) => this.#bringBack(id),
    );
  }

  static async start(options: LocalAgentOptions): Promise<LocalAgent> {
    const agent = new LocalAgent(options, await mkdtemp(join(tmpdir(), 'torpor-')));
    await agent.#relay.listen();
    await agent.#startGeneration('create');
    agent.#host.serve(options.untilRoom).catch(agent.#ignoreIfClosed);
    return agent;
  }

  send(body: Buffer, headers: HeaderList = []): void {
    this.#queue({ id: `m${++this.#sentCount}`, body, headers, returns: 0 });
  }

  signal(key: string, data: unknown): void {
    parse(SendSignal.omit({ vm: true }), { key, data }, 'signal');
    this.#host.signal(key, data);
  }

  cancel(): void {
    const [head] = [...this.#inbox, ...this.#unfinished.values()];
    if (!head) return;
    head.isCancelled = true;
    this.#host.dropRequestsOf(head.id);
    this.#link.request('cancel', { key: head.id }).catch(this.#ignoreIfClosed);
    if (!this.#inbox.includes(head)) this.#end(head, cancelled(head));
  }

  /** Sends the agent the notices of a hibernation and a wake, without stopping it. */
  async sleep(): Promise<void> {
    await this.#link.suspend('command');
    await this.#link.freeze();
    await this.#startGeneration('wake');
    // After a wake, the supervisor holds a message back until it is delivered again. The first call gets the outcome.
    const delivery = this.#delivery;
    if (delivery && !delivery.queued.isCancelled)
      this.#link
        .request('deliver', this.#messageOf(delivery.queued, delivery.attempt))
        .catch(this.#ignoreIfClosed);
  }

  /** Returns when every message is answered or has failed, or when one waits for a signal. Returns that signal's key. */
  async settled(): Promise<string | undefined> {
    while (this.#inbox.length > 0 && this.#host.waitingFor === undefined) await once(this.#changes, 'change');
    return this.#inbox.length > 0 ? this.#host.waitingFor : undefined;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    // A freeze reports the last of the agent's output.
    await this.#link.freeze().then(({ log }) => this.#host.showLog(log), this.#ignoreIfClosed);
    this.#link.close('the trial has ended');
    this.#relay.close();
    await rm(this.path, { recursive: true, force: true });
  }

  readonly #ignoreIfClosed = (error: unknown): void => {
    if (!this.#isClosed) throw error;
  };

  #emit(output: AgentOutput): void {
    this.options.onOutput(output);
    this.#changes.emit('change');
  }

  #queue(message: QueuedMessage): void {
    this.#unfinished.set(message.id, message);
    if (this.#inbox.push(message) === 1) this.#drain().catch(this.#ignoreIfClosed);
  }

  #bringBack(id: string): void {
    const message = this.#unfinished.get(id);
    if (message) this.#queue({ ...message, returns: message.returns + 1 });
  }

  #end({ id }: QueuedMessage, output: AgentOutput): void {
    this.#unfinished.delete(id);
    if (!this.#isClosed) this.#emit(output);
  }

  /** Queues a timer's message, unless an earlier message of that timer is still in the inbox. */
  #sendTimer({ key, body, contentType }: TimerEntry): void {
    const headers: HeaderList = [[HEADER.timer, Buffer.from(key).toString('latin1')]];
    if (contentType !== undefined) headers.push([HEADER.contentType, contentType]);
    if (!this.#inbox.some((queued) => queued.headers[0]?.[1] === headers[0]?.[1]))
      this.send(Buffer.from(body, 'base64'), headers);
  }

  async #startGeneration(reason: 'create' | 'wake'): Promise<void> {
    const { secrets } = this.options;
    const generation = { token: randomBytes(16).toString('hex'), counter: this.#generation.counter + 1 };
    this.#generation = generation;
    const timeMs = Date.now();
    await this.#link.announce({
      ...{ vm: 'trial', generation, reason, secrets, timeMs },
      ...{ entropy: '', cancelTurn: false, keepExecs: [] },
    });
    await this.#link.thaw({
      timeMs,
      agent: agentProgram('trial', this.options),
      env: this.#env,
      memoryMib: 0,
    });
  }

  async #drain(): Promise<void> {
    for (let head; (head = this.#inbox[0]);) {
      const output = await this.#deliverWithRetries(head, 1);
      const hasMore = this.#inbox.length > 1;
      this.#inbox.shift();
      if (output) this.#end(head, output);
      else this.#changes.emit('change');
      if (!hasMore) return;
    }
  }

  #messageOf(queued: QueuedMessage, attempt: number): Params<'deliver'> {
    const { id, returns } = queued;
    const body = queued.body.toString('base64');
    const { token, counter } = this.#generation;
    const headers: HeaderList = [
      ...queued.headers,
      [HEADER.generation, token],
      [HEADER.generationCounter, String(counter)],
    ];
    return {
      key: id,
      id,
      attempt,
      returns,
      headers,
      body,
      timeoutMs: durationMsOrNull(this.options.timeout),
    };
  }

  /** Returns nothing if the agent sets the message aside. */
  async #deliverWithRetries(queued: QueuedMessage, attempt: number): Promise<AgentOutput | undefined> {
    const { maxAttempts } = this.options;
    const { id } = queued;
    const hintIfNotServing = async (): Promise<void> => {
      const { hasAsked } = await this.#link.request('agentState', {});
      const app = httpAppOf(this.options);
      const text = app ? `Nothing listens on port ${app.port} yet, which --http names.` : NOT_SERVING_HINT;
      if (!hasAsked) this.#emit({ kind: 'note', text });
    };
    const cancelNote = setLongTimeout(
      NOT_SERVING_MS,
      () => void hintIfNotServing().catch(this.#ignoreIfClosed),
    );
    this.#delivery = { queued, attempt };
    const result = await this.#link.request('deliver', this.#messageOf(queued, attempt)).finally(cancelNote);
    this.#delivery = undefined;
    this.#link.settle(id);
    if (queued.isCancelled) return cancelled(queued);
    if (result.kind === 'aside') return undefined;
    if (result.kind === 'reply') return { kind: 'reply', id, data: Buffer.from(result.body, 'base64') };
    if (result.retry && attempt < maxAttempts) return this.#deliverWithRetries(queued, attempt + 1);
    return { kind: 'failure', id, code: result.code, message: result.message };
  }
}

function cancelled({ id }: QueuedMessage): AgentOutput {
  return { kind: 'failure', id, code: 'cancelled', message: 'The message was cancelled.' };
}
