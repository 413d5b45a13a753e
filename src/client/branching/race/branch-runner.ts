// Runs one branch of a race, from its start to its verdict.
import { once, setMaxListeners } from 'node:events';
import { VERDICT_CHARACTERS } from '../../../../schemas/commands/fields.js';
import { messageOf, TorporError } from '../../../../schemas/errors.js';
import { call } from '../../calls/commands.js';
import type { VmContext } from '../../calls/vm-context.js';
import { CommandExitError } from '../../workbench/command.js';
import type { CommandLine, Commands } from '../../workbench/commands.js';
import { type Judge, JudgePanel } from './judge.js';

/** What a branch has besides the methods of a VM's handle. */
export interface BranchControls {
  /** The branch's number, counted from 0. */
  index: number;
  /** Aborts when the branch is stopped or the race ends. */
  signal: AbortSignal;
  /** Shows the judges a turn that did not pass through the VM, such as a model's answer. */
  report(output: string, input?: string): Promise<void>;
}

/** The part of a branch's handle that the race itself uses. */
export type RunnableBranch = BranchControls & { name: string; commands: Pick<Commands, 'run'> };

/** The highest score wins. True counts as 1, and anything else that is not a number fails the branch. */
export type Score = number | boolean | null | undefined;

export interface Task<T, Branch> {
  /** Does the work on one branch. If it throws, that branch fails and the others go on. */
  run: (branch: Branch) => T | Promise<T>;
  /** A function that scores what `run` returned, or a command, which scores 1 if it exits with 0. */
  score: CommandLine | ((branch: Branch, value: T) => Score | Promise<Score>);
}

/** How one branch of a race ended. Its `verdict` says whether it has a `score` or a `reason`. */
export type Outcome<T> = { name: string; index: number } & (Scored<T> | Unscored<T>);
export type ScoredOutcome<T> = { name: string; index: number } & Scored<T>;

/** `value` is what `run` returned. */
type Scored<T> = { verdict: 'won' | 'lost'; score: number; value: T; reason?: never; error?: never };
/** `value` is set if `run` returned, and `error` if `run` or `score` threw. */
type Unscored<T> = {
  verdict: 'failed' | 'stopped';
  reason: string;
  value?: T;
  error?: unknown;
  score?: never;
};

export interface RunnerDeps<T, Branch> extends Task<T, Branch> {
  raceId: string;
  judges: Judge[];
  turns: 'calls' | 'lines';
  traceparent?: string | undefined;
  raceEnded: AbortSignal;
  failRace: (error: unknown) => void;
  onVerdict: ((outcome: Outcome<T>) => void) | undefined;
  makeBranch: (context: VmContext, controls: BranchControls) => Branch;
}

const UNWATCHED = { output: () => Promise.resolve(), end: () => Promise.resolve() };

export class BranchRunner<T, Branch extends RunnableBranch> {
  /** The handle that the user's functions receive. */
  readonly branch: Branch;
  readonly #context: VmContext;
  readonly #stopping = new AbortController();
  #panel: JudgePanel | undefined;
  #returned: { value: T } | undefined;
  #isDone = false;

  constructor(
    context: VmContext,
    private readonly index: number,
    private readonly deps: RunnerDeps<T, Branch>,
  ) {
    const { signal } = this.#stopping;
    setMaxListeners(0, signal);
    deps.raceEnded.addEventListener('abort', () => this.#stopping.abort(deps.raceEnded.reason));
    this.#context = { ...context, signal, watch: (input) => this.#panel?.watch(input) ?? UNWATCHED };
    const report = async (output: string, input = ''): Promise<void> => this.#panel?.report(input, output);
    this.branch = deps.makeBranch(this.#context, { index, signal, report });
  }

  /** Does nothing if the branch has finished. */
  stop(reason: string): void {
    if (!this.#isDone) this.#stopping.abort(new TorporError('cancelled', reason));
  }

  /** Returns at once when the branch is stopped, even if the user's code goes on. A scored branch is `lost` until the race picks it. */
  async compete(createError: TorporError | undefined): Promise<Outcome<T>> {
    const { signal } = this.#stopping;
    const stopped = once(signal, 'abort').then(() => undefined);
    const base = { name: this.#context.name, index: this.index };
    try {
      if (createError) throw createError;
      signal.throwIfAborted();
      const rawScore = await Promise.race([this.#runAndScore(), stopped]);
      signal.throwIfAborted();
      const score = rawScore === true ? 1 : rawScore;
      return this.#returned && typeof score === 'number' && Number.isFinite(score)
        ? { ...base, verdict: 'lost', ...this.#returned, score }
        : { ...base, verdict: 'failed', ...this.#returned, reason: 'it got no score' };
    } catch (error) {
      return signal.aborted
        ? { ...base, verdict: 'stopped', ...this.#returned, reason: messageOf(signal.reason) }
        : { ...base, verdict: 'failed', ...this.#returned, error, reason: reasonFor(error) };
    } finally {
      this.#isDone = true;
      this.#panel?.end();
    }
  }

  /** Records the verdict as an event, and calls `onVerdict`. A failure is ignored for a loser, whose VM may not exist. */
  async announce(outcome: Outcome<T>): Promise<void> {
    const { raceId, traceparent, onVerdict } = this.deps;
    const { name, verdict, score, reason } = outcome;
    const body = { vm: name, race: raceId, verdict, score, reason: reason?.slice(0, VERDICT_CHARACTERS) };
    await call(this.#context.bus, 'vm.judge', body, { traceparent }).catch((error: unknown) => {
      if (verdict === 'won') throw error;
    });
    onVerdict?.(outcome);
  }

  async #runAndScore(): Promise<Score> {
    const { run, score, judges, turns, failRace } = this.deps;
    const stopBranch = (reason: string): void => this.stop(reason);
    this.#panel = new JudgePanel({ judges, turns, branch: this.branch, stopBranch, failRace });
    const value = await run(this.branch);
    this.branch.signal.throwIfAborted();
    this.#panel.end();
    this.#returned = { value };
    if (typeof score === 'function') return score(this.branch, value);
    await this.branch.commands.run(score, { timeout: 'never' });
    return true;
  }
}

/** The reason goes into an event, and events hold no output. So the error's message, which may quote output, is left out. */
function reasonFor(error: unknown): string {
  if (error instanceof CommandExitError) return `a command ended with code ${error.exitCode}`;
  return error instanceof TorporError ? `it met the error ${error.code}` : 'its function threw';
}
