// Serves template builds. The client has the files, so a build uses plain request and reply, and ends with its client.
import { EventEmitter, once } from 'node:events';
import { constants } from 'node:fs';
import { mkdir, open } from 'node:fs/promises';
import { join } from 'node:path';
import { TorporError, toTorporError } from '../../../schemas/errors.js';
import {
  BUILD_LIMITS,
  type BuildNews,
  type BuildRequest,
  type BuildResponse,
} from '../../../schemas/config/template.js';
import { remove } from '../../snapshots/extents/files.js';
import { newToken } from '../machines/guest.js';
import type { Services } from '../services.js';
import { type BuildDeps, type BuildOrder, buildTemplate } from './build.js';

type BuildServerDeps = BuildDeps & Pick<Services, 'log' | 'stopping'>;

const READ_WAIT_MS = 2000;
/** A build is stopped when its client has been silent for this long. */
const ABANDONED_MS = 30_000;
/** Once the client has this many unread pieces of progress, further output is dropped. */
const MAX_UNREAD = 4096;
const PIECE_CHARACTERS = 2048;
const PIECES_PER_READ = 64;

/** Empties `folder`, and serves one build at a time. A stopping host calls the result to await the last build. */
export async function serveBuilds(deps: BuildServerDeps, folder: string): Promise<() => Promise<void>> {
  const clear = (path: string): Promise<void> =>
    remove(path).catch((error: unknown) => {
      deps.log.warn({ err: error }, 'What a build left could not be removed.');
    });
  await clear(folder);
  let current: { id: string; session: BuildSession; ended: Promise<void> } | undefined;
  const stopServing = deps.bus.live.openBuild().serve(async ({ id, template }, received) => {
    const { sender } = await deps.bus.senders.of(received);
    if (current?.id !== id) {
      if (deps.stopping.aborted) throw new TorporError('interrupted', 'The host is stopping. Build again.');
      const busy = 'The host is building another template. Try again when that has ended.';
      if (current?.session.isBusy) throw new TorporError('queue_full', busy);
      const scratch = join(folder, newToken());
      const session = new BuildSession(deps, id, { file: template, sender }, scratch);
      current = { id, session, ended: session.ended.then(() => clear(scratch)) };
    }
    return { ok: true, host: deps.hostId };
  });
  deps.stopping.addEventListener('abort', () => void stopServing());
  return async () => current?.ended;
}

/** One build. The client writes its files, and its first read of the progress starts the build. */
class BuildSession {
  isBusy = true;
  readonly ended: Promise<void>;
  readonly #events = new EventEmitter<{ start: []; news: [] }>();
  readonly #stop = new AbortController();
  readonly #abandonTimer: NodeJS.Timeout;
  readonly #unread: BuildNews[] = [];
  #firstUnreadIndex = 0;
  #isStarted = false;
  #result: Pick<BuildResponse, 'template' | 'failure'> | undefined;

  constructor(
    deps: BuildServerDeps,
    id: string,
    order: BuildOrder,
    private readonly scratch: string,
  ) {
    const stopServing = deps.bus.live.build(id).serve((request) => this.#handle(request));
    this.#abandonTimer = setTimeout(() => {
      this.#stop.abort();
      void stopServing();
    }, ABANDONED_MS).unref();
    this.ended = this.#run(deps, order);
  }

  async #run(deps: BuildServerDeps, { file, sender }: BuildOrder): Promise<void> {
    const { stopping, machines, log } = deps;
    const signal = this.#stop.signal;
    const onStop = (): void => this.#stop.abort();
    stopping.addEventListener('abort', onStop);
    try {
      await once(this.#events, 'start', { signal });
      await mkdir(this.scratch, { recursive: true, mode: 0o700 });
      const showStep = (text: string): void => this.#addProgress('step', text);
      const showOutput = (text: string): void => this.#addProgress('output', text);
      const build = { file, sender, scratch: this.scratch, showStep, showOutput, signal };
      this.#result = { template: await buildTemplate(deps, build) };
    } catch (thrown) {
      const stopped = `The build was stopped${stopping.aborted ? ', with its host' : ''}. Nothing was changed.`;
      const error = signal.aborted
        ? new TorporError('interrupted', stopped)
        : await machines.explain(toTorporError(thrown)).catch(toTorporError);
      log.info({ template: file.name, code: error.code }, 'A build failed.');
      const code = error.code === 'internal' ? 'build_failed' : error.code;
      this.#result = { failure: { ...error.toJSON(), code } };
    }
    stopping.removeEventListener('abort', onStop);
    this.isBusy = false;
    this.#events.emit('news');
  }

  #addProgress(kind: BuildNews['kind'], text: string): void {
    for (let at = 0; at < text.length; at += PIECE_CHARACTERS) {
      if (kind === 'output' && this.#unread.length >= MAX_UNREAD) return;
      const isLast = kind === 'output' && this.#unread.length === MAX_UNREAD - 1;
      const piece = isLast ? '\n[torpor] Some output was dropped.\n' : text.slice(at, at + PIECE_CHARACTERS);
      this.#unread.push({ kind, text: piece });
      this.#events.emit('news');
    }
  }

  async #handle(request: BuildRequest): Promise<BuildResponse> {
    this.#abandonTimer.refresh();
    if (request.op === 'read') return this.#read(request.index);
    if (request.op === 'write') {
      await this.#write(request);
    } else {
      this.#stop.abort();
      await this.ended;
    }
    return { ok: true };
  }

  async #write({ part, offset, data }: Extract<BuildRequest, { op: 'write' }>): Promise<void> {
    if (this.#isStarted || !this.isBusy)
      throw new TorporError('conflict', 'The build has begun or ended, and takes no more files.');
    const bytes = Buffer.from(data, 'base64');
    const maxBytes = BUILD_LIMITS[`${part}Bytes`];
    if (offset + bytes.length > maxBytes)
      throw new TorporError(
        'too_large',
        `The limit for "${part}" is ${maxBytes} bytes. Fetch large things in the setup script.`,
      );
    await mkdir(this.scratch, { recursive: true, mode: 0o700 });
    const file = await open(join(this.scratch, part), constants.O_WRONLY | constants.O_CREAT, 0o600);
    try {
      for (let at = 0; at < bytes.length;)
        at += (await file.write(bytes, at, bytes.length - at, offset + at)).bytesWritten;
    } finally {
      await file.close();
    }
  }

  async #read(index: number): Promise<BuildResponse> {
    this.#isStarted = true;
    this.#events.emit('start');
    this.#firstUnreadIndex += this.#unread.splice(0, Math.max(0, index - this.#firstUnreadIndex)).length;
    if (this.#unread.length === 0 && !this.#result)
      await once(this.#events, 'news', { signal: AbortSignal.timeout(READ_WAIT_MS) }).catch(() => undefined);
    // The result goes out only with the last of the progress.
    const news = this.#unread.slice(0, PIECES_PER_READ);
    return { ok: true, news, ...(news.length === this.#unread.length && this.#result) };
  }
}
