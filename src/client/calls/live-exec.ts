// The client's half of a live exec: it pulls output and pushes input, a piece at a time.
import type { Writable } from 'node:stream';
import { setTimeout } from 'node:timers/promises';
import { durationMs } from '../../../schemas/values/duration.js';
import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import { LiveRequest, LiveResponse } from '../../../schemas/requests/live-exec.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { Signal, TerminalSize } from '../../../schemas/guest/processes.js';
import type { Bus } from '../../bus/bus.js';
import { request } from '../../bus/connection/rpc.js';
import { DEFAULT_WAIT, type RequestOptions, WaitError } from './requests.js';

const RETRY_MS = 25;
const KILL_WAIT_MS = 3000;
/** Well within the silence after which the guest takes the client for gone. */
const HEARTBEAT_MS = 5000;

export type Input = AsyncIterable<Uint8Array | string> | Iterable<Uint8Array | string>;
export type OutputStream = 'stdout' | 'stderr';

/** Reaches a live command. Each call waits until that has started, and does nothing once it has ended. */
export interface Control {
  signal(signal: Signal): Promise<void>;
  resize(size: TerminalSize): Promise<void>;
}

export interface ExecStreams {
  stdin?: AsyncIterable<Uint8Array | string> | undefined;
  stdout: Writable;
  stderr: Writable;
  onControl?: ((control: Control) => void) | undefined;
}

export interface Ends {
  /** Without it, the command's input is left open. */
  stdin: Input | undefined;
  /** Is awaited, so it holds the command back. */
  onOutput: (stream: OutputStream, data: Buffer, offset: number | undefined) => unknown;
}

export function writeTo(output: Writable, data: Buffer): Promise<void> {
  return new Promise((resolve, reject) => {
    output.write(data, (error) => {
      if (error) reject(error);
      else resolve();
    });
  });
}

export class LiveExec implements Control {
  readonly #bus: Bus;
  readonly #subject: string;
  readonly #closing = new AbortController();
  #signals = 0;
  #controlling: Promise<unknown> = Promise.resolve();

  constructor(bus: Bus, subject: string) {
    this.#bus = bus;
    this.#subject = subject;
  }

  /** Serves the streams until `send` has the command's result. If they fail or the wait ends, the command is killed. */
  async run<T>(ends: Ends, options: RequestOptions, send: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const failed = new AbortController();
    const stop = (): void => failed.abort(options.signal?.reason);
    options.signal?.addEventListener('abort', stop);
    try {
      options.signal?.throwIfAborted();
      Promise.all([ends.stdin && this.#push(ends.stdin), this.#pull(ends)]).catch((error: unknown) => {
        failed.abort(error);
      });
      return await send(failed.signal);
    } catch (error) {
      // Any other error is the command's own result.
      if (!failed.signal.aborted && !(error instanceof WaitError)) throw error;
      await this.#kill();
      failed.signal.throwIfAborted();
      throw new TorporError(
        'timeout',
        'The command did not end within the wait, and was told to stop. Wait longer.',
      );
    } finally {
      options.signal?.removeEventListener('abort', stop);
      this.#closing.abort();
    }
  }

  signal(signal: Signal): Promise<void> {
    return this.#control({ op: 'signal', index: this.#signals++, signal });
  }

  resize(size: TerminalSize): Promise<void> {
    return this.#control({ op: 'resize', ...size });
  }

  /** In order, or an earlier size could be the last to arrive. */
  async #control(body: LiveRequest): Promise<void> {
    parse(LiveRequest, body, body.op);
    const done = this.#controlling.then(() => this.#ask(body));
    this.#controlling = done.catch(() => undefined);
    await done;
  }

  /** Keeps trying for a while, as the VM may still be waking. After that the guest ends it when it hears nothing. */
  async #kill(): Promise<void> {
    const timer = globalThis.setTimeout(() => this.#closing.abort(), KILL_WAIT_MS);
    await this.#ask({ op: 'kill' }).catch(() => undefined);
    clearTimeout(timer);
  }

  async #pull({ onOutput }: Ends): Promise<void> {
    for (let index = 0; ; index++) {
      const { output } = await this.#ask({ op: 'read', index });
      if (!output) return;
      // A slow reader, such as a pager, must not look like a client that died.
      const heartbeat = setInterval(() => {
        // A write to a stream that was destroyed meanwhile never returns.
        if (this.#closing.signal.aborted) clearInterval(heartbeat);
        else this.#ask({ op: 'read', index }).catch(() => undefined);
      }, HEARTBEAT_MS).unref();
      try {
        await onOutput(output.stream, Buffer.from(output.data, 'base64'), output.offset);
      } finally {
        clearInterval(heartbeat);
      }
    }
  }

  async #push(stdin: Input): Promise<void> {
    let index = 0;
    for await (const chunk of stdin) {
      const bytes = typeof chunk === 'string' ? Buffer.from(chunk) : chunk;
      for (let start = 0; start < bytes.length; start += LIMITS.livePieceBytes) {
        const data = Buffer.from(bytes.subarray(start, start + LIMITS.livePieceBytes)).toString('base64');
        if ((await this.#ask({ op: 'write', index: index++, data })).end) return;
      }
    }
    await this.#ask({ op: 'write', index, data: '', end: true });
  }

  /** Nobody answers until the command has started, or while its VM or host restarts, so this keeps asking. */
  async #ask(body: LiveRequest): Promise<LiveResponse> {
    for (let heardAtMs = performance.now(); !this.#closing.signal.aborted;) {
      try {
        const response = await request(this.#bus, this.#subject, body, LiveResponse);
        if (!response.again) return response;
        heardAtMs = performance.now();
      } catch (error) {
        if (!(error instanceof TorporError && error.retryable) || this.#bus.closed.aborted) throw error;
        if (performance.now() - heardAtMs > durationMs(DEFAULT_WAIT))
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
