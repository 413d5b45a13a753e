// The client's half of a live exec: it pulls output and pushes input, a piece at a time.
import type { Writable } from 'node:stream';
import { setTimeout } from 'node:timers/promises';
import pLimit from 'p-limit';
import { durationMs } from '../../../schemas/values/duration.js';
import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import { LiveRequest, type LiveResponse } from '../../../schemas/requests/live-exec.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { Signal, TerminalSize } from '../../../schemas/guest/processes.js';
import type { Bus } from '../../bus/bus.js';
import type { Endpoint } from '../../bus/connection/rpc.js';
import { type ExecBody, type ExecEnd, runExec } from './commands.js';
import { parseVmName, toRequestId } from './ids.js';
import type { RequestOptions } from './options.js';
import { DEFAULT_WAIT, WaitError } from './requests.js';

const RETRY_MS = 25;
const KILL_WAIT_MS = 3000;
/** Far shorter than the silence after which the guest assumes that the client is gone. */
const HEARTBEAT_MS = 5000;

export type Input = AsyncIterable<Uint8Array | string> | Iterable<Uint8Array | string>;
export type OutputStream = 'stdout' | 'stderr';

/** Controls a running command. Each call waits until the command has started, and does nothing once it has ended. */
export interface Control {
  signal(signal: Signal): Promise<void>;
  resize(size: TerminalSize): Promise<void>;
}

export interface ExecStreams {
  stdin?: AsyncIterable<Uint8Array | string> | undefined;
  stdout: Writable;
  stderr: Writable;
  /** Is called once, at the start, with the means to signal the command or resize its terminal. */
  onControl?: ((control: Control) => void) | undefined;
}

interface LiveStreams {
  /** Without it, the command's input is left open. */
  stdin: Input | undefined;
  /** Each call is awaited, so a slow reader slows the command down. */
  onOutput: (stream: OutputStream, data: Buffer, offset: number | undefined) => unknown;
}

/** Starts a command, or attaches to a background process, and passes its input and output on as they come. */
export function runLive(
  bus: Bus,
  body: ExecBody,
  streams: LiveStreams,
  options: RequestOptions,
): { control: Control; ended: Promise<ExecEnd> } {
  const id = toRequestId(options.id);
  const live = new LiveExec(bus.live.exec(parseVmName(body.vm), id), bus.closed);
  const command = 'action' in body ? body : { ...body, live: true };
  const ended = live.run(streams, options, (signal) => runExec(bus, command, { ...options, id, signal }));
  return { control: live, ended };
}

export function writeTo(output: Writable, data: Buffer): Promise<void> {
  return new Promise((resolve, reject) => {
    output.write(data, (error) => (error ? reject(error) : resolve()));
  });
}

/** Users receive this as a `Control`, so the connection and its credentials stay in private fields. */
class LiveExec implements Control {
  readonly #endpoint: Endpoint<LiveRequest, LiveResponse>;
  readonly #busClosed: AbortSignal;
  readonly #closing = new AbortController();
  readonly #oneAtATime = pLimit(1);
  #signalCount = 0;

  constructor(endpoint: Endpoint<LiveRequest, LiveResponse>, busClosed: AbortSignal) {
    this.#endpoint = endpoint;
    this.#busClosed = busClosed;
  }

  /** Serves the streams until `send` has the command's result. If a stream fails or the wait ends, the command is killed. */
  async run<T>(
    streams: LiveStreams,
    options: RequestOptions,
    send: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const failed = new AbortController();
    const stop = (): void => failed.abort(options.signal?.reason);
    options.signal?.addEventListener('abort', stop);
    try {
      options.signal?.throwIfAborted();
      const sending = streams.stdin && this.#sendInput(streams.stdin);
      Promise.all([sending, this.#readOutput(streams)]).catch((error: unknown) => failed.abort(error));
      return await send(failed.signal);
    } catch (error) {
      // Any other error is the command's own result.
      if (!failed.signal.aborted && !(error instanceof WaitError)) throw error;
      await this.#kill();
      failed.signal.throwIfAborted();
      const message = 'The command did not end within the wait, and was told to stop. Wait longer.';
      throw new TorporError('timeout', message);
    } finally {
      options.signal?.removeEventListener('abort', stop);
      this.#closing.abort();
    }
  }

  signal(signal: Signal): Promise<void> {
    return this.#control({ op: 'signal', index: this.#signalCount++, signal });
  }

  resize(size: TerminalSize): Promise<void> {
    return this.#control({ op: 'resize', ...size });
  }

  /** Signals and resizes go one at a time, or an earlier size could be the last to arrive. */
  async #control(body: LiveRequest): Promise<void> {
    parse(LiveRequest, body, body.op);
    await this.#oneAtATime(() => this.#request(body));
  }

  /** Keeps trying for a while, as the VM may still be waking. After that, the guest itself ends the command of a silent client. */
  async #kill(): Promise<void> {
    const timer = globalThis.setTimeout(() => this.#closing.abort(), KILL_WAIT_MS);
    await this.#request({ op: 'kill' }).catch(() => undefined);
    clearTimeout(timer);
  }

  async #readOutput({ onOutput }: LiveStreams): Promise<void> {
    for (let index = 0; ; index++) {
      const { output } = await this.#request({ op: 'read', index });
      if (!output) return;
      // A slow reader, such as a pager, must not look like a client that died.
      const heartbeat = setInterval(() => {
        // The heartbeat stops itself, because `onOutput` never returns if its stream was destroyed meanwhile.
        if (this.#closing.signal.aborted) clearInterval(heartbeat);
        else this.#request({ op: 'read', index }).catch(() => undefined);
      }, HEARTBEAT_MS).unref();
      try {
        await onOutput(output.stream, Buffer.from(output.data, 'base64'), output.offset);
      } finally {
        clearInterval(heartbeat);
      }
    }
  }

  async #sendInput(stdin: Input): Promise<void> {
    let index = 0;
    for await (const chunk of stdin) {
      const bytes = typeof chunk === 'string' ? Buffer.from(chunk) : chunk;
      for (let start = 0; start < bytes.length; start += LIMITS.livePieceBytes) {
        const data = Buffer.from(bytes.subarray(start, start + LIMITS.livePieceBytes)).toString('base64');
        if ((await this.#request({ op: 'write', index: index++, data })).end) return;
      }
    }
    await this.#request({ op: 'write', index, data: '', end: true });
  }

  /** Nobody answers until the command has started, or while its VM or host restarts, so the request is repeated. */
  async #request(body: LiveRequest): Promise<LiveResponse> {
    for (let answeredAtMs = performance.now(); !this.#closing.signal.aborted;) {
      try {
        const response = await this.#endpoint.request(body);
        if (!response.again) return response;
        answeredAtMs = performance.now();
      } catch (error) {
        if (!(error instanceof TorporError && error.retryable) || this.#busClosed.aborted) throw error;
        if (performance.now() - answeredAtMs > durationMs(DEFAULT_WAIT))
          throw new TorporError(
            'no_host',
            `No host has served the command for ${DEFAULT_WAIT}. See "torpor vm show".`,
          );
        await setTimeout(RETRY_MS);
      }
    }
    return { ok: true, end: true };
  }
}
