// An agent on this machine, without a VM or a bus. It talks to the supervisor's own code.
import { randomBytes } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import type { Server } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { SendSignal } from '../../../schemas/commands/table.js';
import { after, durationMsOrNull } from '../../../schemas/values/duration.js';
import { HEADER, type HeaderList } from '../../../schemas/values/headers.js';
import type { Options } from '../../../schemas/values/options.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { serveAgentApi } from '../../guest/supervisor/api/server.js';
import { Core } from '../../guest/supervisor/core.js';
import { RunFolder } from '../../guest/supervisor/run-folder.js';
import { Desk, type Happening } from './in-memory-host.js';
import { launchHere, provideLibraries } from './launch.js';

const UNASKED_MS = 10_000;
const UNASKED =
  'The agent has not asked for a message yet. It must call serve() of the library or GET /next, or run under torpor-each.';

interface TrialOptions extends Pick<Options, 'env' | 'timeout' | 'maxAttempts'> {
  command: string[];
  secrets: Record<string, string>;
  tell: (happening: Happening) => void;
}

interface Queued {
  id: string;
  body: Buffer;
  headers: HeaderList;
  isCancelled?: boolean;
}

export class Trial {
  readonly #options: TrialOptions;
  readonly #folder: RunFolder;
  readonly #core: Core;
  readonly #desk: Desk;
  readonly #inbox: Queued[] = [];
  readonly #changes = new EventEmitter<{ change: [] }>();
  #server: Server | undefined;
  #sent = 0;
  #generation = { token: '', counter: 0 };

  private constructor(
    options: TrialOptions,
    private readonly path: string,
  ) {
    const tell = (happening: Happening): void => {
      options.tell(happening);
      this.#changes.emit('change');
    };
    this.#options = { ...options, tell };
    this.#folder = new RunFolder(path);
    this.#core = new Core({
      launch: launchHere,
      hasOtherWork: () => false,
      // Only a fork or a recovery closes the network, and a trial has neither.
      setNetwork: () => undefined,
      onLog: (text) => {
        options.tell({ kind: 'log', text });
      },
    });
    this.#desk = new Desk(this.#core, tell, ({ key, body, contentType }) => {
      const headers: HeaderList = [[HEADER.timer, Buffer.from(key).toString('latin1')]];
      if (contentType !== undefined) headers.push([HEADER.contentType, contentType]);
      if (!this.#inbox.some((queued) => queued.headers[0]?.[1] === headers[0]?.[1]))
        this.send(Buffer.from(body, 'base64'), headers);
    });
  }

  static async start(options: TrialOptions): Promise<Trial> {
    const trial = new Trial(options, await mkdtemp(join(tmpdir(), 'torpor-')));
    const core = trial.#core;
    trial.#server = await serveAgentApi(core, join(trial.path, 'api.sock'));
    trial.#folder.write('name', 'trial');
    trial.#folder.writeSecrets(options.secrets);
    core.redactor.learn(Object.values(options.secrets));
    trial.#restore('create');
    void trial.#desk.serve();
    core.agent.configure({
      agent: { id: 'trial', command: options.command },
      env: { ...provideLibraries(trial.path), ...options.env },
    });
    return trial;
  }

  send(body: Buffer, headers: HeaderList = []): void {
    if (this.#inbox.push({ id: `m${++this.#sent}`, body, headers }) === 1) void this.#drain();
  }

  signal(key: string, data: unknown): void {
    parse(SendSignal.omit({ vm: true }), { key, data }, 'signal');
    this.#desk.signal(key, data);
  }

  cancel(): void {
    const [head] = this.#inbox;
    if (head) head.isCancelled = true;
    this.#core.turns.cancel('command');
  }

  /** The agent hears what it would hear of a hibernation and a wake. */
  async sleep(): Promise<void> {
    await this.#core.suspend('command');
    this.#restore('wake');
  }

  /** Returns when every message has its outcome, or one waits for a signal. Gives that signal's key. */
  async settled(): Promise<string | undefined> {
    const isParked = (): boolean =>
      this.#desk.waitingFor !== undefined && this.#core.requests.open.length > 0;
    while (this.#inbox.length > 0 && !isParked()) await once(this.#changes, 'change');
    return this.#inbox.length > 0 ? this.#desk.waitingFor : undefined;
  }

  async close(): Promise<void> {
    this.#options.tell = () => undefined;
    this.#inbox.splice(1);
    this.cancel();
    this.#core.close();
    this.#server?.close().closeAllConnections();
    await rm(this.path, { recursive: true, force: true });
  }

  #restore(reason: 'create' | 'wake'): void {
    this.#generation = { token: randomBytes(16).toString('hex'), counter: this.#generation.counter + 1 };
    this.#folder.write('generation', this.#generation.token);
    this.#core.restored({ generation: this.#generation, reason, cancelTurn: false }, 0);
    this.#core.thawed();
  }

  async #drain(): Promise<void> {
    for (let head; (head = this.#inbox[0]);) {
      const happening = await this.#attempt(head, 1);
      const hasMore = this.#inbox.length > 1;
      this.#inbox.shift();
      this.#options.tell(happening);
      if (!hasMore) return;
    }
  }

  async #attempt(queued: Queued, attempt: number): Promise<Happening> {
    const { timeout, maxAttempts } = this.#options;
    const { id, body } = queued;
    const { token, counter } = this.#generation;
    const headers: HeaderList = [
      ...queued.headers,
      [HEADER.generation, token],
      [HEADER.generationCounter, String(counter)],
    ];
    const cancelNote = after(UNASKED_MS, () => {
      if (!this.#core.turns.hasAsked) this.#options.tell({ kind: 'note', text: UNASKED });
    });
    const outcome = await this.#core.deliver({
      key: id,
      id,
      attempt,
      headers,
      body: body.toString('base64'),
      timeoutMs: durationMsOrNull(timeout),
    });
    cancelNote();
    if (queued.isCancelled)
      return { kind: 'failure', id, code: 'cancelled', message: 'The message was cancelled.' };
    if (outcome.kind === 'reply') return { kind: 'reply', id, data: Buffer.from(outcome.body, 'base64') };
    if (outcome.retry && attempt < maxAttempts) return this.#attempt(queued, attempt + 1);
    return { kind: 'failure', id, code: outcome.code, message: outcome.message };
  }
}
