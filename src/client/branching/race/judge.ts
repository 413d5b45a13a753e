// Shows a branch's turns to its judges, one at a time.
import pLimit from 'p-limit';
import { durationMs, PositiveDuration, setLongTimeout } from '../../../../schemas/values/duration.js';
import { parse } from '../../../../schemas/parsing/parse.js';
import type { CallWatcher } from '../../calls/vm-context.js';

const KEPT_TURNS = 64;
/** A judge sees only the start and the end of a longer text. */
const TURN_CHARACTERS = 64 * 1024;

/** One step of a branch's work, as the judges see it. */
export interface Turn {
  /** Counted from 0 in each branch. */
  index: number;
  /** The message or the command. */
  input: string;
  output: string;
}

export interface Judge {
  /** Receives the branch's last 64 turns, newest last. To stop the branch, return the reason. */
  (
    turns: readonly Turn[],
    branch: { name: string; signal: AbortSignal },
  ): string | undefined | Promise<string | undefined>;
  /** The branch is also stopped when it has had no output for this long. */
  silence?: string | undefined;
}

export function clip(text: string, characters: number): string {
  if (text.length <= characters) return text;
  return `${text.slice(0, characters / 2)}\n…\n${text.slice(-characters / 2)}`;
}

export function silenceMsOf(judges: Judge[]): number {
  const silences = judges.map(({ silence = 'never' }) => parse(PositiveDuration, silence, 'silence'));
  return Math.min(...silences.map(durationMs));
}

interface PanelDeps {
  judges: Judge[];
  /** A turn is each reply and each command's output, or each line of them as it comes. */
  turns: 'calls' | 'lines';
  branch: { name: string; signal: AbortSignal };
  stopBranch(reason: string): void;
  /** Is called if a judge throws. */
  failRace(error: unknown): void;
}

/** The judges of one branch. It stops the branch when one of them says so, or when the branch is silent for too long. */
export class JudgePanel {
  readonly #turns: Turn[] = [];
  readonly #oneAtATime = pLimit(1);
  #cancelSilenceTimer: (() => void) | undefined;
  #isOver = false;

  constructor(private readonly deps: PanelDeps) {
    this.#restartSilenceTimer();
  }

  /** Shows one turn to the judges. Rejects if the branch has been stopped. */
  async report(input: string, output: string): Promise<void> {
    const { signal } = this.deps.branch;
    await this.#oneAtATime(() =>
      this.#showToJudges(input, output).catch((error: unknown) => {
        if (!signal.aborted) this.deps.failRace(error);
      }),
    );
    signal.throwIfAborted();
  }

  /** Returns a watcher that reports the output of one message or command as turns. */
  watch(input: string): CallWatcher {
    const isByLine = this.deps.turns === 'lines';
    let partialLine = '';
    let hasStreamed = false;
    const output = async (text: string): Promise<void> => {
      this.#restartSilenceTimer();
      if (!isByLine) return;
      hasStreamed = true;
      const lines = (partialLine + text).split('\n');
      partialLine = clip(lines.pop() ?? '', TURN_CHARACTERS);
      for (const line of lines) if (line.trim() !== '') await this.report(input, line);
    };
    return {
      output,
      end: (all) => (isByLine ? output(hasStreamed ? '\n' : `${all}\n`) : this.report(input, all)),
    };
  }

  /** What the branch does from now on, such as its tests, is not judged. */
  end(): void {
    this.#isOver = true;
    this.#cancelSilenceTimer?.();
  }

  async #showToJudges(input: string, output: string): Promise<void> {
    const { judges, branch } = this.deps;
    if (this.#isOver || branch.signal.aborted) return;
    // The time that the judges take does not count as the branch's silence.
    this.#cancelSilenceTimer?.();
    const index = (this.#turns.at(-1)?.index ?? -1) + 1;
    this.#turns.push({ index, input: clip(input, TURN_CHARACTERS), output: clip(output, TURN_CHARACTERS) });
    if (this.#turns.length > KEPT_TURNS) this.#turns.shift();
    for (const judge of judges) {
      const reason = await judge([...this.#turns], branch);
      if (!reason) continue;
      this.deps.stopBranch(reason);
      return;
    }
    this.#restartSilenceTimer();
  }

  #restartSilenceTimer(): void {
    this.#cancelSilenceTimer?.();
    const silenceMs = silenceMsOf(this.deps.judges);
    if (this.#isOver || silenceMs === Infinity) return;
    const reason = `stalled: no output for ${silenceMs / 1000} s`;
    this.#cancelSilenceTimer = setLongTimeout(silenceMs, () => this.deps.stopBranch(reason));
  }
}
