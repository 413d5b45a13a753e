import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { z } from 'zod';
import { after, durationMs, PositiveDuration } from '../../../schemas/values/duration.js';
import { type ErrorBody, messageOf, TorporError, toTorporError } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { VmHandle } from '../handle.js';
import { type Context, within } from '../workbench/context.js';
import { type Branch, type Contest, type Outcome, Runner } from './branch.js';
import { fork, type ForkOptions, forkNames, promote } from './fork.js';
import { type Judge, silenceMsOf } from './judge.js';

const RENEWALS = 4;
/** How long a winner that could not be promoted is kept. */
const RESCUE = '1d';
const CLEAN_UP_WAIT = '1m';

const Finite = PositiveDuration.refine(
  (text) => durationMs(text) <= durationMs('20d'),
  'must be at most 20d',
);
const Settings = z.strictObject({
  count: z.int(),
  /** Ends the race as soon as one branch passes. */
  first: z.boolean().default(false),
  /** Promotes the winner even if the parent has changed during the race. */
  force: z.boolean().default(false),
  turns: z.enum(['calls', 'lines']).default('calls'),
  /** Branches that have no score by then are stopped. */
  timeout: Finite.default('1h'),
  /** How soon after this process dies the branches are deleted. */
  expiry: Finite.default('5m'),
  traceparent: z.string().optional(),
});

export interface RaceOptions<T> extends z.input<typeof Settings>, Pick<Contest<T>, 'run' | 'score'> {
  judge?: Judge | Judge[] | undefined;
  /** What to do with the winner, in place of promoting it. It is deleted afterwards. */
  keep?: ((winner: Branch) => unknown) | undefined;
  /** The branches' own options. */
  options?: Omit<ForkOptions, 'count' | 'names' | 'id' | 'deleteAfter' | 'snapshotTtl'> | undefined;
  /** Hears of each branch once its verdict is final. */
  onVerdict?: ((outcome: Outcome<T>) => void) | undefined;
  signal?: AbortSignal | undefined;
}

export interface RaceResult<T> {
  /** In the `race` of its `branch.judged` events. */
  id: string;
  /** Without one, the parent is as it was. */
  winner: Outcome<T> | undefined;
  branches: Outcome<T>[];
  /** After a promotion: the snapshot that has the parent's state from before it. */
  replaced?: string | undefined;
  /** Why that is only the parent's last snapshot, if it is. */
  replacedError?: ErrorBody | undefined;
}

export async function race<T>(
  context: Context,
  { run, score, judge = [], keep, options, onVerdict, signal, ...given }: RaceOptions<T>,
  makeHandle: (context: Context) => VmHandle,
): Promise<RaceResult<T>> {
  const { client } = context;
  const { count, first, force, turns, timeout, expiry, traceparent } = parse(
    Settings,
    given,
    'options of a race',
  );
  if (typeof run !== 'function' || !['string', 'function', 'object'].includes(typeof score))
    throw new TorporError(
      'invalid_request',
      'A race needs the function "run", and a command or a function as "score".',
    );
  const [id, judges, failed] = [randomUUID(), [judge].flat(), new AbortController()];
  silenceMsOf(judges);
  const { snapshot, names } = forkNames(context.name, id, count);
  const ended = within(context, { signal }, failed.signal).signal ?? failed.signal;
  setMaxListeners(0, ended);
  const contest: Contest<T> = {
    id,
    run,
    score,
    judges,
    turns,
    traceparent,
    ended,
    onVerdict,
    makeHandle,
    fail: (error) => failed.abort(error),
  };
  const runners = names.map((name, index) => new Runner({ ...context, name }, index, contest));

  const standing = new Set(names);
  const remove = async (name: string): Promise<void> => {
    // One that this misses expires.
    if (standing.delete(name)) await client.delete(name, { wait: CLEAN_UP_WAIT }).catch(() => undefined);
  };
  const renewing = setInterval(
    () => {
      for (const name of standing)
        client.update(name, { deleteAfter: expiry, wait: expiry }).catch(() => undefined);
    },
    durationMs(expiry) / RENEWALS,
  );
  const stopTimer = after(durationMs(timeout), () => {
    for (const runner of runners) runner.stop(`the race's time of ${timeout} ran out`);
  });
  let isSnapshotKept = false as boolean;
  try {
    const snapshotTtl = `${Math.ceil((durationMs(timeout) + durationMs(expiry) + durationMs(RESCUE)) / 60_000)}m`;
    const { children } = await fork(context, {
      ...options,
      id,
      count,
      snapshotTtl,
      deleteAfter: expiry,
      signal: ended,
      traceparent,
    });
    const [firstChild] = children;
    if (firstChild?.ok === false && children.every(({ ok }) => !ok)) throw firstChild.error;

    const passed: Runner<T>[] = [];
    await Promise.all(
      runners.map(async (runner, index) => {
        const child = children[index];
        await runner.compete(child?.ok === false ? child.error : undefined);
        if (runner.outcome.score === undefined)
          return runner.conclude().then(() => remove(runner.outcome.name));
        passed.push(runner);
        if (first) for (const other of runners) other.stop('another branch passed first');
      }),
    );
    ended.throwIfAborted();
    // Of equals, the first to finish.
    const [best] = passed.sort((a, b) => (b.outcome.score ?? 0) - (a.outcome.score ?? 0));
    if (best) best.outcome.verdict = 'won';
    let replaced: string | undefined, replacedError: ErrorBody | undefined;
    try {
      await Promise.all(passed.map((runner) => runner.conclude()));
      if (best && keep) await keep(best.branch);
      else if (best)
        ({ replaced, replacedError } = await promote(
          { ...context, name: best.outcome.name },
          { keep: true, force, traceparent },
        ));
    } catch (error) {
      const name = best?.outcome.name ?? '';
      standing.delete(name);
      isSnapshotKept = true;
      await client.update(name, { deleteAfter: RESCUE, wait: CLEAN_UP_WAIT }).catch(() => undefined);
      const message = `${name} won, and is kept for ${RESCUE}, as taking its result failed: ${messageOf(error)}`;
      throw new TorporError({ ...toTorporError(error).toJSON(), message }, undefined, { cause: error });
    }
    return {
      id,
      winner: best?.outcome,
      branches: runners.map(({ outcome }) => outcome),
      replaced,
      replacedError,
    };
  } finally {
    stopTimer();
    failed.abort(new TorporError('cancelled', 'The race is over.'));
    await Promise.all(names.map(remove));
    clearInterval(renewing);
    if (!isSnapshotKept)
      await client.deleteSnapshot(snapshot, { wait: CLEAN_UP_WAIT }).catch(() => undefined);
  }
}
