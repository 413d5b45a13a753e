// Runs a function on several forks of a VM, promotes the best one, and deletes them all.
import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import pTimeout from 'p-timeout';
import { z } from 'zod';
import { durationMs, PositiveDuration, setLongTimeout } from '../../../../schemas/values/duration.js';
import { messageOf, TorporError, toTorporError } from '../../../../schemas/errors.js';
import { parse } from '../../../../schemas/parsing/parse.js';
import { call } from '../../calls/commands.js';
import type { Restored } from '../../calls/restored.js';
import { type VmContext, withContextSignal } from '../../calls/vm-context.js';
import { fork, type ForkOptions, forkNames, promote } from '../fork.js';
import { BranchRunner } from './branch-runner.js';
import type { Outcome, RunnableBranch, RunnerDeps, ScoredOutcome, Task } from './branch-runner.js';
import { type Judge, silenceMsOf } from './judge.js';

const RENEWALS_PER_EXPIRY = 4;
/** How long a winner that could not be promoted is kept. */
const RESCUE_TIME = '1d';
const CLEAN_UP = { wait: '1m' };

const Finite = PositiveDuration.refine(
  (text) => durationMs(text) <= durationMs('20d'),
  'must be at most 20d',
);
const Settings = z.strictObject({
  count: z.int(),
  /** Ends the race as soon as one branch gets a score. */
  first: z.boolean().default(false),
  /** Promotes the winner even if the parent has changed during the race. */
  force: z.boolean().default(false),
  /** What the judges see as one turn: each reply and each command's output, or each line of them. */
  turns: z.enum(['calls', 'lines']).default('calls'),
  /** Branches that have no score by then are stopped. */
  timeout: Finite.default('1h'),
  /** How soon after this process dies the branches are deleted. */
  expiry: Finite.default('5m'),
  traceparent: z.string().optional(),
});

export interface RaceSetup<T, Branch> extends z.input<typeof Settings>, Task<T, Branch> {
  judge?: Judge | Judge[] | undefined;
  /** Is called with the winner, instead of promoting it. The winner is deleted afterwards. */
  keep?: ((winner: Branch) => unknown) | undefined;
  /** The VM options of the branches. */
  options?: Omit<ForkOptions, 'count' | 'names' | 'id' | 'deleteAfter' | 'snapshotTtl'> | undefined;
  /** Is called for each branch once its verdict is final. */
  onVerdict?: ((outcome: Outcome<T>) => void) | undefined;
  signal?: AbortSignal | undefined;
}

/** After a promotion, `replaced` names the snapshot that holds the parent's previous state. */
export interface RaceResult<T> extends Pick<Restored, 'replaced' | 'replacedError'> {
  /** The `race` of its `branch.judged` events. */
  id: string;
  /** Undefined if no branch got a score. The parent is then unchanged. */
  winner: ScoredOutcome<T> | undefined;
  branches: Outcome<T>[];
}

export async function race<T, Branch extends RunnableBranch>(
  context: VmContext,
  { run, score, judge = [], keep, options, onVerdict, signal, ...rest }: RaceSetup<T, Branch>,
  makeBranch: RunnerDeps<T, Branch>['makeBranch'],
): Promise<RaceResult<T>> {
  const { bus } = context;
  const settings = parse(Settings, rest, 'options of a race');
  const { count, first, force, timeout, expiry, traceparent } = settings;
  if (typeof run !== 'function' || !['string', 'function', 'object'].includes(typeof score))
    throw new TorporError(
      'invalid_request',
      'A race needs the function "run", and a command or a function as "score".',
    );
  const id = randomUUID();
  const judges = [judge].flat();
  // `silenceMsOf` throws for a judge with an invalid `silence`, before anything is forked.
  silenceMsOf(judges);
  const { snapshot, names } = forkNames(context.name, id, count);
  const ending = new AbortController();
  const raceEnded = withContextSignal(context, { signal }, ending.signal).signal ?? ending.signal;
  setMaxListeners(0, raceEnded);
  const failRace = (error: unknown): void => ending.abort(error);
  const deps = { ...settings, raceId: id, run, score, judges, raceEnded, failRace, onVerdict, makeBranch };
  const runners = names.map((name, index) => new BranchRunner({ ...context, name }, index, deps));

  // Each branch has a `deleteAfter` that is renewed here, so a branch expires if this process dies or its delete fails.
  const alive = new Set(names);
  const deleteBranch = async (vm: string): Promise<void> => {
    if (alive.delete(vm)) await call(bus, 'vm.delete', { vm }, CLEAN_UP).catch(() => undefined);
  };
  const renew = (): void => {
    for (const vm of alive)
      call(bus, 'vm.update', { vm, deleteAfter: expiry }, { wait: expiry }).catch(() => undefined);
  };
  const renewing = setInterval(renew, durationMs(expiry) / RENEWALS_PER_EXPIRY);
  const cancelTimeout = setLongTimeout(durationMs(timeout), () => {
    for (const runner of runners) runner.stop(`the race's time of ${timeout} ran out`);
  });
  let isSnapshotKept = false as boolean;
  let forking: ReturnType<typeof fork> | undefined;
  try {
    raceEnded.throwIfAborted();
    const snapshotTtlMs = durationMs(timeout) + durationMs(expiry) + durationMs(RESCUE_TIME);
    const snapshotTtl = `${Math.ceil(snapshotTtlMs / 60_000)}m`;
    // A host goes on with a fork that it was sent, so this call has no signal, and the clean-up waits for it.
    const request = { id, traceparent, signal: undefined };
    forking = fork(
      { ...context, signal: undefined },
      { ...options, count, snapshotTtl, deleteAfter: expiry, ...request },
    );
    const { forks } = await pTimeout(forking, { milliseconds: Infinity, signal: raceEnded });
    if (forks[0]?.error && forks.every(({ error }) => error)) throw forks[0].error;

    const scored: { runner: BranchRunner<T, Branch>; outcome: ScoredOutcome<T> }[] = [];
    const branches = await Promise.all(
      runners.map(async (runner, index) => {
        const outcome = await runner.compete(forks[index]?.error);
        if (outcome.score === undefined) {
          await runner.announce(outcome);
          await deleteBranch(outcome.name);
        } else {
          scored.push({ runner, outcome });
          if (first) for (const other of runners) other.stop('another branch passed first');
        }
        return outcome;
      }),
    );
    raceEnded.throwIfAborted();
    // The sort is stable, so of equal scores the first to finish wins.
    const [best] = scored.sort((a, b) => b.outcome.score - a.outcome.score);
    let promoted: Restored | undefined;
    if (best) {
      const { name } = best.outcome;
      best.outcome.verdict = 'won';
      try {
        await Promise.all(scored.map(({ runner, outcome }) => runner.announce(outcome)));
        if (keep) await keep(best.runner.branch);
        else promoted = await promote({ ...context, name }, { keep: true, force, traceparent });
      } catch (error) {
        alive.delete(name);
        isSnapshotKept = true;
        await call(bus, 'vm.update', { vm: name, deleteAfter: RESCUE_TIME }, CLEAN_UP).catch(() => undefined);
        const message = `${name} won, and is kept for ${RESCUE_TIME}, as taking its result failed: ${messageOf(error)}`;
        throw new TorporError({ ...toTorporError(error).toJSON(), message }, undefined, { cause: error });
      }
    }
    const { replaced, replacedError } = promoted ?? {};
    return { id, winner: best?.outcome, branches, replaced, replacedError };
  } finally {
    cancelTimeout();
    ending.abort(new TorporError('cancelled', 'The race is over.'));
    if (forking) await pTimeout(forking, { milliseconds: durationMs(CLEAN_UP.wait) }).catch(() => undefined);
    await Promise.all(names.map(deleteBranch));
    clearInterval(renewing);
    if (!isSnapshotKept) await call(bus, 'snapshot.delete', { snapshot }, CLEAN_UP).catch(() => undefined);
  }
}
