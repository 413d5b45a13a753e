// Requests to the gateway, and the loops that repeat them.
import type { ZodMiniType } from 'zod/mini';
import { Failure } from '../views.js';

const REQUEST_MS = 40_000;
const RETRY_MS = 3000;

export class Refusal extends Error {
  readonly code: string;

  constructor({ code, message }: { code: string; message: string }) {
    super(message);
    this.code = code;
  }
}

export interface Session {
  token: string;
  /** Hears each loop's failure, and undefined once that is over. */
  report(loop: string, error: unknown): void;
}

type Get = <T>(schema: ZodMiniType<T>, path: string, query?: Record<string, string>) => Promise<T>;

/** Runs `step` again and again while the tab is visible, at most once in `everyMs`. */
export class Loop {
  readonly #name: string;
  #running = new AbortController();

  constructor(name: string) {
    this.#name = name;
  }

  start(session: Session, everyMs: number, step: (get: Get) => Promise<void>): void {
    this.stop();
    this.#running = new AbortController();
    void this.#run(session, everyMs, step, this.#running.signal);
  }

  stop(): void {
    this.#running.abort();
  }

  async #run(
    session: Session,
    everyMs: number,
    step: (get: Get) => Promise<void>,
    signal: AbortSignal,
  ): Promise<void> {
    const isStopped = (): boolean => signal.aborted;
    const get: Get = async (schema, path, query = {}) => {
      const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== ''));
      const response = await fetch(`console/data/${path}?${given.toString()}`, {
        headers: { Authorization: `Bearer ${session.token}` },
        signal: AbortSignal.any([signal, AbortSignal.timeout(REQUEST_MS)]),
      });
      const body: unknown = await response.json();
      signal.throwIfAborted();
      if (!response.ok) throw new Refusal(Failure.parse(body).error);
      session.report(this.#name, undefined);
      return schema.parse(body);
    };
    while (!isStopped()) {
      let nextMs = performance.now() + everyMs;
      try {
        await step(get);
      } catch (error) {
        if (isStopped()) return;
        session.report(this.#name, error);
        nextMs = performance.now() + RETRY_MS;
      }
      await new Promise((resolve) => setTimeout(resolve, nextMs - performance.now()));
      if (document.hidden)
        await new Promise((resolve) =>
          document.addEventListener('visibilitychange', resolve, { once: true }),
        );
    }
  }
}
