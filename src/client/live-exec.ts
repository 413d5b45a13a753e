// The client's half of a live exec: it pulls output and pushes input, a piece at a time.
import type { Writable } from 'node:stream';
import { setTimeout } from 'node:timers/promises';
import { TorporError } from '../../schemas/errors.js';
import { LIMITS } from '../../schemas/limits.js';
import { type LiveRequest, LiveResponse } from '../../schemas/live-exec.js';
import type { Bus } from '../bus/bus.js';
import { request } from '../bus/rpc.js';

const RETRY_MS = 25;
const KILL_WAIT_MS = 3000;
/** Well within the silence after which the guest takes the client for gone. */
const HEARTBEAT_MS = 5000;

export interface ExecStreams {
  stdin?: AsyncIterable<Uint8Array | string> | undefined;
  stdout: Writable;
  stderr: Writable;
}

export class LiveExec {
  readonly #bus: Bus;
  readonly #subject: string;
  readonly #closing = new AbortController();

  constructor(bus: Bus, subject: string) {
    this.#bus = bus;
    this.#subject = subject;
  }

  /** Never resolves: the exec's result ends it. Rejects if one of the caller's streams fails. */
  async pump({ stdin, stdout, stderr }: ExecStreams): Promise<never> {
    await Promise.all([this.#push(stdin ?? []), this.#pull({ stdout, stderr })]);
    return new Promise<never>(() => undefined);
  }

  /** Keeps trying for a while, as the VM may still be waking. After that the guest ends it when it hears nothing. */
  async kill(): Promise<void> {
    const timer = globalThis.setTimeout(() => this.close(), KILL_WAIT_MS);
    await this.#ask({ op: 'kill' }).catch(() => undefined);
    clearTimeout(timer);
  }

  close(): void {
    this.#closing.abort();
  }

  async #pull(outputs: Record<'stdout' | 'stderr', Writable>): Promise<void> {
    for (let index = 0; ; index++) {
      const { output } = await this.#ask({ op: 'read', index });
      if (!output) return;
      // A slow reader, such as a pager, must not look like a client that died.
      const heartbeat = setInterval(() => {
        this.#ask({ op: 'read', index }).catch(() => undefined);
      }, HEARTBEAT_MS);
      await new Promise<void>((resolve, reject) => {
        outputs[output.stream].write(Buffer.from(output.data, 'base64'), (error) => {
          if (error) reject(error);
          else resolve();
        });
      }).finally(() => {
        clearInterval(heartbeat);
      });
    }
  }

  async #push(stdin: AsyncIterable<Uint8Array | string> | Iterable<string>): Promise<void> {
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
    while (!this.#closing.signal.aborted) {
      try {
        const response = await request(this.#bus, this.#subject, body, LiveResponse);
        if (!response.again) return response;
      } catch (error) {
        if (!(error instanceof TorporError && error.retryable)) throw error;
        await setTimeout(RETRY_MS);
      }
    }
    return { ok: true, end: true };
  }
}
