// A build is a conversation with a client that has the files, so it is plain request and reply, and ends with its client.
import { once, EventEmitter } from 'node:events';
import { constants } from 'node:fs';
import { mkdir, open } from 'node:fs/promises';
import { join } from 'node:path';
import { TorporError, toTorporError } from '../../../schemas/errors.js';
import {
  BUILD_LIMITS,
  BUILD_SUBJECT,
  type BuildNews,
  BuildOpen,
  BuildRequest,
  type BuildResponse,
  type TemplateFile,
} from '../../../schemas/config/template.js';
import { serve } from '../../../src/bus/connection/rpc.js';
import { subjects } from '../../../src/bus/streams/subjects.js';
import { remove } from '../../snapshots/extents/files.js';
import { newToken } from '../machines/guest.js';
import type { Services } from '../services.js';
import { buildTemplate } from './build.js';

const POLL_MS = 2000;
const ABANDONED_MS = 30_000;
/** Output that the client has not read. Beyond this it is dropped. */
const MOST_NEWS = 4096;
const [NEWS_CHARACTERS, NEWS_AT_ONCE] = [2048, 64];

/** Serves builds, one at a time. Returns the function that waits for the one in progress, once the host is stopping. */
export async function serveBuilds(services: Services, folder: string): Promise<() => Promise<void>> {
  const clear = (path: string): Promise<void> =>
    remove(path).catch((error: unknown) => {
      services.log.warn({ err: error }, 'What a build left could not be removed.');
    });
  await clear(folder);
  let current: { id: string; session: Session; ended: Promise<void> } | undefined;
  const stopServing = serve(services.bus, BUILD_SUBJECT, BuildOpen, ({ id, template }) => {
    if (current && current.id !== id && current.session.isBusy)
      throw new TorporError(
        'queue_full',
        'The host is building another template. Try again when that has ended.',
      );
    if (current?.id !== id) {
      const scratch = join(folder, newToken());
      const session = new Session(services, id, template, scratch);
      current = { id, session, ended: session.ended.then(() => clear(scratch)) };
    }
    return Promise.resolve({ ok: true, host: services.hostId });
  });
  services.stopping.addEventListener('abort', stopServing);
  return async () => current?.ended;
}

class Session {
  isBusy = true;
  readonly ended: Promise<void>;
  readonly #events = new EventEmitter<{ start: []; news: [] }>();
  readonly #stop = new AbortController();
  readonly #abandoned: NodeJS.Timeout;
  readonly #news: BuildNews[] = [];
  /** Of the first in `#news`. */
  #index = 0;
  #isStarted = false;
  #outcome: Pick<BuildResponse, 'template' | 'failure'> | undefined;

  constructor(
    services: Services,
    id: string,
    file: TemplateFile,
    private readonly scratch: string,
  ) {
    const stopServing = serve(services.bus, subjects.liveBuild(id), BuildRequest, (request) =>
      this.#handle(request),
    );
    this.#abandoned = setTimeout(() => {
      this.#stop.abort();
      stopServing();
    }, ABANDONED_MS).unref();
    this.ended = this.#run(services, file);
  }

  async #run(services: Services, file: TemplateFile): Promise<void> {
    const { stopping, machines, log } = services;
    const signal = this.#stop.signal;
    const onStop = (): void => {
      this.#stop.abort();
    };
    stopping.addEventListener('abort', onStop);
    try {
      await once(this.#events, 'start', { signal });
      await mkdir(this.scratch, { recursive: true, mode: 0o700 });
      this.#outcome = {
        template: await buildTemplate(services, { file, scratch: this.scratch, tell: this.#tell, signal }),
      };
    } catch (thrown) {
      const error = signal.aborted
        ? new TorporError(
            'interrupted',
            `The build was stopped${stopping.aborted ? ', with its host' : ''}. Nothing was changed.`,
          )
        : await machines.explain(toTorporError(thrown)).catch(toTorporError);
      log.info({ template: file.name, code: error.code }, 'A build failed.');
      const failure = error.toJSON();
      this.#outcome = {
        failure: failure.code === 'internal' ? { ...failure, code: 'build_failed' } : failure,
      };
    }
    stopping.removeEventListener('abort', onStop);
    this.isBusy = false;
    this.#events.emit('news');
  }

  readonly #tell = ({ kind, text }: BuildNews): void => {
    for (
      let at = 0;
      at < text.length && (kind === 'step' || this.#news.length < MOST_NEWS);
      at += NEWS_CHARACTERS
    ) {
      const isLast = kind === 'output' && this.#news.length === MOST_NEWS - 1;
      this.#news.push({
        kind,
        text: isLast ? '\n[torpor] Some output was dropped.\n' : text.slice(at, at + NEWS_CHARACTERS),
      });
      this.#events.emit('news');
    }
  };

  async #handle(request: BuildRequest): Promise<BuildResponse> {
    this.#abandoned.refresh();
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
    const [bytes, most] = [Buffer.from(data, 'base64'), BUILD_LIMITS[`${part}Bytes`]];
    if (offset + bytes.length > most)
      throw new TorporError(
        'too_large',
        `The limit for "${part}" is ${most} bytes. Fetch large things in the setup script.`,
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
    this.#index += this.#news.splice(0, Math.max(0, index - this.#index)).length;
    if (this.#news.length === 0 && !this.#outcome)
      await once(this.#events, 'news', { signal: AbortSignal.timeout(POLL_MS) }).catch(() => undefined);
    const news = this.#news.slice(0, NEWS_AT_ONCE);
    return { ok: true, news, ...(news.length === this.#news.length && this.#outcome) };
  }
}
