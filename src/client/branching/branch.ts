// One branch of a race, from its start to its verdict.
import { setMaxListeners } from 'node:events';
import { type Verdict, VERDICT_CHARACTERS } from '../../../schemas/commands/table.js';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import type { VmHandle } from '../handle.js';
import { CommandExitError } from '../workbench/command.js';
import type { CommandLine } from '../workbench/commands.js';
import type { Context } from '../workbench/context.js';
import { type Judge, Judging } from './judge.js';

/** A fork in a race. The judges see its messages and commands, and these reject once it is stopped. */
export interface Branch extends VmHandle {
  /** Counted from 0. */
  index: number;
  signal: AbortSignal;
  /** Shows the judges a turn that did not pass through the VM, such as a model's answer. */
  report(output: string, input?: string): Promise<void>;
}

/** The highest wins. True is 1, and anything but a number fails. */
export type Score = number | boolean | null | undefined;

export interface Contest<T> {
  /** If it throws, that branch fails and the others go on. */
  run: (branch: Branch) => T | Promise<T>;
  /** A command passes if it exits with 0. */
  score: CommandLine | ((branch: Branch, value: T) => Score | Promise<Score>);
  id: string;
  judges: Judge[];
  turns: 'calls' | 'lines';
  traceparent: string | undefined;
  ended: AbortSignal;
  fail(error: unknown): void;
  onVerdict: ((outcome: Outcome<T>) => void) | undefined;
  makeHandle(context: Context): VmHandle;
}

export interface Outcome<T> extends Omit<Verdict, 'race'> {
  name: string;
  index: number;
  /** What `run` gave. */
  value?: T;
  /** What `run` or `score` threw. */
  error?: unknown;
}

export class Runner<T> {
  readonly outcome: Outcome<T>;
  readonly branch: Branch;
  readonly #context: Context;
  readonly #contest: Contest<T>;
  readonly #stopping = new AbortController();
  #judging: Judging | undefined;
  #isDone = false;

  constructor(context: Context, index: number, contest: Contest<T>) {
    const { signal } = this.#stopping;
    this.#context = context;
    this.#contest = contest;
    this.outcome = { name: context.name, index, verdict: 'failed' };
    setMaxListeners(0, signal);
    contest.ended.addEventListener('abort', () => this.#stopping.abort(contest.ended.reason));
    const unwatched = { output: () => Promise.resolve(), end: () => Promise.resolve() };
    const handle = contest.makeHandle({
      ...context,
      signal,
      watch: (input) => this.#judging?.watch(input) ?? unwatched,
    });
    const report = async (output: string, input = ''): Promise<void> => this.#judging?.report(input, output);
    this.branch = Object.assign(handle, { index, signal, report });
  }

  /** Does nothing to one that has finished. */
  stop(reason: string): void {
    if (!this.#isDone) this.#stopping.abort(new TorporError('cancelled', reason));
  }

  /** Returns at once when the branch is stopped, even if the user's code goes on. */
  async compete(notStarted: TorporError | undefined): Promise<void> {
    const { signal } = this.#stopping;
    const stopped = new Promise<undefined>((resolve) =>
      signal.addEventListener('abort', () => resolve(undefined)),
    );
    try {
      if (notStarted) throw notStarted;
      signal.throwIfAborted();
      const score = await Promise.race([this.#play(), stopped]);
      signal.throwIfAborted();
      const passed = score === true ? 1 : score;
      const isScore = typeof passed === 'number' && Number.isFinite(passed);
      Object.assign(
        this.outcome,
        isScore ? { verdict: 'lost', score: passed } : { reason: 'it got no score' },
      );
    } catch (error) {
      if (signal.aborted)
        Object.assign(this.outcome, { verdict: 'stopped', reason: messageOf(signal.reason) });
      else Object.assign(this.outcome, { error, reason: reasonFor(error) });
    } finally {
      this.#isDone = true;
      this.#judging?.end();
    }
  }

  /** Puts the verdict in the events. A branch that was never created, or is gone, has none. */
  async conclude(): Promise<void> {
    const { id, traceparent, onVerdict } = this.#contest;
    const { name, verdict, score, reason } = this.outcome;
    const told = { race: id, verdict, score, reason: reason?.slice(0, VERDICT_CHARACTERS), traceparent };
    await this.#context.client.judge(name, told).catch((error: unknown) => {
      if (verdict === 'won') throw error;
    });
    onVerdict?.(this.outcome);
  }

  async #play(): Promise<Score> {
    const contest = this.#contest;
    const { branch } = this;
    const { judges, turns, score } = contest;
    this.#judging = new Judging({
      judges,
      turns,
      branch,
      stop: (reason) => this.stop(reason),
      fail: (error) => contest.fail(error),
    });
    const value = await contest.run(branch);
    branch.signal.throwIfAborted();
    this.#judging.end();
    this.outcome.value = value;
    if (typeof score === 'function') return score(branch, value);
    await branch.commands.run(score, { timeout: 'never' });
    return true;
  }
}

/** Events hold no output, and an error's message may quote some. */
function reasonFor(error: unknown): string {
  if (error instanceof CommandExitError) return `a command ended with code ${error.exitCode}`;
  return error instanceof TorporError ? `it met the error ${error.code}` : 'its function threw';
}
