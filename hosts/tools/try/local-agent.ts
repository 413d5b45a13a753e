// Runs an agent for `torpor try`: on this machine, with the real supervisor's code but without a VM or a bus.
import { randomBytes } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import type { Server } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { SendSignal } from '../../../schemas/commands/vm/signal.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { TimerEntry } from '../../../schemas/records/agent.js';
import { durationMsOrNull, setLongTimeout } from '../../../schemas/values/duration.js';
import { HEADER, type HeaderList } from '../../../schemas/values/headers.js';
import type { Options } from '../../../schemas/values/options.js';
import { serveAgentApi } from '../../guest/supervisor/api/server.js';
import { Core } from '../../guest/supervisor/core.js';
import { RunFolder } from '../../guest/supervisor/run-folder.js';
import { type AgentOutput, InMemoryHost } from './in-memory-host.js';
import { launchLocally, provideLibraries } from './launch.js';

/** The hint below is shown if the agent has not asked for its first message in this time. */
const NOT_SERVING_MS = 10_000;
const NOT_SERVING_HINT =
  'The agent has not asked for a message yet. It must call serve() of the library or GET /next, or run under torpor-each.';

interface LocalAgentOptions extends Pick<Options, 'env' | 'timeout' | 'maxAttempts'> {
  command: string[];
  secrets: Record<string, string>;
  onOutput: (output: AgentOutput) => void;
}

interface QueuedMessage {
  id: string;
  body: Buffer;
  headers: HeaderList;
  isCancelled?: boolean;
}

export class LocalAgent {
  readonly #folder: RunFolder;
  readonly #core: Core;
  readonly #host: InMemoryHost;
  readonly #inbox: QueuedMessage[] = [];
  readonly #changes = new EventEmitter<{ change: [] }>();
  #server: Server | undefined;
  #isClosed = false;
  #sentCount = 0;
  #generation = { token: '', counter: 0 };

  private constructor(
    private readonly options: LocalAgentOptions,
    private readonly path: string,
  ) {
    this.#folder = new RunFolder(path);
    this.#core = new Core({
      launch: launchLocally,
      hasOtherWork: () => false,
      // Only a fork or a recovery closes the network, and neither happens here.
      setNetwork: () => undefined,
      onLog: (text) => options.onOutput({ kind: 'log', text }),
    });
    this.#host = new InMemoryHost(
      this.#core,
      (output) => this.#emit(output),
      (timer) => this.#sendTimer(timer),
    );
  }

  static async start(options: LocalAgentOptions): Promise<LocalAgent> {
    const agent = new LocalAgent(options, await mkdtemp(join(tmpdir(), 'torpor-')));
    const core = agent.#core;
    agent.#server = await serveAgentApi(core, join(agent.path, 'api.sock'));
    agent.#folder.write('name', 'trial');
    agent.#folder.writeSecrets(options.secrets);
    core.redactor.learn(Object.values(options.secrets));
    agent.#startGeneration('create');
    void agent.#host.serve();
    core.agent.configure({
      agent: { id: 'trial', command: options.command },
      env: { ...provideLibraries(agent.path), ...options.env },
    });
    return agent;
  }

  send(body: Buffer, headers: HeaderList = []): void {
    if (this.#inbox.push({ id: `m${++this.#sentCount}`, body, headers }) === 1) void this.#drain();
  }

  signal(key: string, data: unknown): void {
    parse(SendSignal.omit({ vm: true }), { key, data }, 'signal');
    this.#host.signal(key, data);
  }

  cancel(): void {
    const [head] = this.#inbox;
    if (head) head.isCancelled = true;
    this.#core.turns.cancel('command');
  }

  /** Sends the agent the notices of a hibernation and a wake, without stopping it. */
  async sleep(): Promise<void> {
    await this.#core.suspend('command');
    this.#startGeneration('wake');
  }

  /** Returns when every message is answered or has failed, or when one waits for a signal. Returns that signal's key. */
  async settled(): Promise<string | undefined> {
    const isWaiting = (): boolean =>
      this.#host.waitingFor !== undefined && this.#core.requests.open.length > 0;
    while (this.#inbox.length > 0 && !isWaiting()) await once(this.#changes, 'change');
    return this.#inbox.length > 0 ? this.#host.waitingFor : undefined;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#inbox.splice(1);
    this.cancel();
    this.#core.close();
    this.#server?.close().closeAllConnections();
    await rm(this.path, { recursive: true, force: true });
  }

  #emit(output: AgentOutput): void {
    this.options.onOutput(output);
    this.#changes.emit('change');
  }

  /** Queues a timer's message, unless an earlier message of that timer is still in the inbox. */
  #sendTimer({ key, body, contentType }: TimerEntry): void {
    const headers: HeaderList = [[HEADER.timer, Buffer.from(key).toString('latin1')]];
    if (contentType !== undefined) headers.push([HEADER.contentType, contentType]);
    if (!this.#inbox.some((queued) => queued.headers[0]?.[1] === headers[0]?.[1]))
      this.send(Buffer.from(body, 'base64'), headers);
  }

  #startGeneration(reason: 'create' | 'wake'): void {
    this.#generation = { token: randomBytes(16).toString('hex'), counter: this.#generation.counter + 1 };
    this.#folder.write('generation', this.#generation.token);
    this.#core.restored({ generation: this.#generation, reason, cancelTurn: false }, 0);
    this.#core.thawed();
  }

  async #drain(): Promise<void> {
    for (let head; (head = this.#inbox[0]);) {
      const output = await this.#deliverWithRetries(head, 1);
      const hasMore = this.#inbox.length > 1;
      this.#inbox.shift();
      if (!this.#isClosed) this.#emit(output);
      if (!hasMore) return;
    }
  }

  async #deliverWithRetries(queued: QueuedMessage, attempt: number): Promise<AgentOutput> {
    const { timeout, maxAttempts } = this.options;
    const { id } = queued;
    const body = queued.body.toString('base64');
    const { token, counter } = this.#generation;
    const headers: HeaderList = [
      ...queued.headers,
      [HEADER.generation, token],
      [HEADER.generationCounter, String(counter)],
    ];
    const cancelNote = setLongTimeout(NOT_SERVING_MS, () => {
      if (!this.#core.turns.hasAsked && !this.#isClosed) this.#emit({ kind: 'note', text: NOT_SERVING_HINT });
    });
    const timeoutMs = durationMsOrNull(timeout);
    const result = await this.#core.deliver({ key: id, id, attempt, headers, body, timeoutMs });
    cancelNote();
    if (queued.isCancelled)
      return { kind: 'failure', id, code: 'cancelled', message: 'The message was cancelled.' };
    if (result.kind === 'reply') return { kind: 'reply', id, data: Buffer.from(result.body, 'base64') };
    if (result.retry && attempt < maxAttempts) return this.#deliverWithRetries(queued, attempt + 1);
    return { kind: 'failure', id, code: result.code, message: result.message };
  }
}
