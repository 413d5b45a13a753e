import { AsyncLocalStorage } from 'node:async_hooks';
import { AgentError, rejectUnknownOptions, type Body, call, callJson, generation, pathOf } from './api.js';
import type { CallKey, ChildOptions, Posted } from './other-agents.js';

interface EffectState {
  state: string;
  idempotencyKey: string;
  result?: unknown;
}

export interface Timer {
  key: string;
  dueAt: string;
  every?: string | undefined;
  cron?: string | undefined;
  timezone?: string | undefined;
}

export type Verdict<T> = { done: true; result: T } | { done: false };

export interface EffectOptions<T> {
  /** Called if an earlier attempt began the effect and never finished. Return `{ done: false }` to perform it again. */
  reconcile?: (idempotencyKey: string) => Verdict<T> | Promise<Verdict<T>>;
  /** With `family`, the effect is performed by only one of all the VMs that were forked from each other. */
  scope?: 'vm' | 'family';
}

/** Durations are like `30s`, `1h30m` or `2 weeks`. If `every` is set, `in` or `at` gives the first time. */
export interface Schedule {
  in?: string;
  at?: Date | string;
  every?: string;
  cron?: string;
  timezone?: string;
}

/** Holds the id of the message whose handler is running in this async context, until the handler returns. */
export const currentMessage = new AsyncLocalStorage<{ id: string | undefined }>();

/** The latest call of each effect. A new call of the same effect waits for it. */
const inProgress = new Map<string, Promise<unknown>>();

/** What an agent does outside its VM: effects, timers, the outbox, and calls to other agents. Each call may belong to a message. */
export class AgentActions {
  readonly #ownMessageId: string | undefined;

  constructor(messageId?: string) {
    this.#ownMessageId = messageId;
  }

  /** The message that a call belongs to. `_` tells the supervisor that the call belongs to no message. */
  get #messageId(): string {
    return this.#ownMessageId ?? currentMessage.getStore()?.id ?? '_';
  }

  /** Calls `perform` once for this name, and from then on returns the recorded result. The result must be JSON. */
  readonly effect = async <T>(
    name: string,
    perform: (idempotencyKey: string) => T | Promise<T>,
    options: EffectOptions<T> = {},
  ): Promise<T> => {
    const key = options.scope === 'family' ? name : this.effectKey(name);
    const queueKey = `${options.scope ?? 'vm'}/${key}`;
    const run = (): Promise<T> => this.#performOnce(key, perform, options);
    const queued = (inProgress.get(queueKey) ?? Promise.resolve()).then(run, run);
    inProgress.set(queueKey, queued);
    try {
      return await queued;
    } finally {
      if (inProgress.get(queueKey) === queued) inProgress.delete(queueKey);
    }
  };

  /** Puts `body` in this VM's inbox on a schedule. It replaces any timer with the same key. */
  readonly setTimer = async (key: string, { at, ...when }: Schedule, body?: Body): Promise<void> => {
    const query = { ...when, at: at instanceof Date ? at.toISOString() : at };
    await call('PUT', pathOf('timers', key), { query, body, id: this.#messageId });
  };

  readonly deleteTimer = async (key: string): Promise<void> => {
    await call('DELETE', pathOf('timers', key), { id: this.#messageId });
  };

  /** Publishes `body` to `vm.outbox.<vm>`. */
  readonly publish = async (body: Body): Promise<void> => {
    await call('POST', '/outbox', { body, id: this.#messageId });
  };

  /** Starts a child VM, from this VM's template unless `template` names another, and returns its name. */
  readonly spawn = async ({ key, ...body }: ChildOptions & { template?: string } = {}): Promise<string> =>
    (await callJson<{ vm: string }>('POST', '/children', { query: { key }, body, id: this.#messageId })).vm;

  /**
   * Starts children that have this VM's memory and files, and returns their names. In each child this call throws
   * `cancelled`, and the agent goes on to the child's own first message.
   */
  readonly fork = async ({ key, ...body }: ChildOptions & { count?: number } = {}): Promise<string[]> =>
    (await callJson<{ vms: string[] }>('POST', '/forks', { query: { key }, body, id: this.#messageId })).vms;

  /** Deletes a child, with its own children. Children are deleted with their parent in any case. */
  readonly deleteChild = async (vm: string): Promise<void> => {
    await call('DELETE', pathOf('children', vm), { id: this.#messageId });
  };

  /** Queues a message for another agent. To wait for its answer, give the result to `message.answers()`. */
  readonly post = async (vm: string, body?: Body, { key, ...rest }: CallKey = {}): Promise<Posted> => {
    rejectUnknownOptions('post', rest);
    return callJson('POST', pathOf('inbox', vm), { query: { key }, body, id: this.#messageId });
  };

  /** The journal's key for an effect of this VM's own. */
  protected effectKey(name: string): string {
    return name;
  }

  /** POST begins the effect, PUT records its result, and DELETE gives up and leaves its outcome unknown. */
  async #performOnce<T>(
    key: string,
    perform: (key: string) => T | Promise<T>,
    { reconcile, scope, ...rest }: EffectOptions<T>,
  ): Promise<T> {
    rejectUnknownOptions('effect', rest);
    const path = pathOf('effects', key);
    const query = { scope };
    const id = this.#messageId;
    for (;;) {
      const token = generation();
      const { state, idempotencyKey, result } = await callJson<EffectState>('POST', path, { query, id });
      if (state === 'done') return result as T;
      try {
        const verdict =
          state === 'new'
            ? ({ done: false } as const)
            : requireVerdict(key, await reconcile?.(idempotencyKey));
        const body = JSON.stringify(verdict.done ? verdict.result : await perform(idempotencyKey));
        return (await callJson<EffectState>('PUT', path, { query, body })).result as T;
      } catch (error) {
        await call('DELETE', path, { query });
        // If the VM was restored meanwhile, its connections were cut. That is not the effect's fault, so try again.
        if (generation() === token) throw error;
      }
    }
  }
}

export function timers(): Promise<Timer[]> {
  return callJson('GET', '/timers');
}

function requireVerdict<T>(key: string, verdict: Verdict<T> | undefined): Verdict<T> {
  if (typeof verdict?.done === 'boolean') return verdict;
  const remedy = 'Give it a "reconcile" that returns { done, result }, or use "torpor effect settle".';
  throw new AgentError(
    'effect_unknown',
    `The effect ${JSON.stringify(key)} was begun, and may have happened. ${remedy}`,
  );
}
