// Shows a branch's turns to its judges, one at a time.
import { after, durationMs, PositiveDuration } from '../../../schemas/values/duration.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { CallWatcher } from '../workbench/context.js';

const KEPT_TURNS = 64;
/** Of a longer text, a judge sees the start and the end. */
const TURN_CHARACTERS = 64 * 1024;

export interface Turn {
  /** Counted from 0 in each branch. */
  index: number;
  /** The message or the command. */
  input: string;
  output: string;
}

export interface Judge {
  /** Gets the branch's last 64 turns, the newest last. A string is the reason to stop it. */
  (
    turns: readonly Turn[],
    branch: { name: string; signal: AbortSignal },
  ): string | undefined | Promise<string | undefined>;
  /** The branch is also stopped when it has had no output for this long. */
  silence?: string | undefined;
}

export function clip(text: string, characters: number): string {
  return text.length <= characters
    ? text
    : `${text.slice(0, characters / 2)}\n…\n${text.slice(-characters / 2)}`;
}

export function silenceMsOf(judges: Judge[]): number {
  return Math.min(
    ...judges.map(({ silence = 'never' }) => durationMs(parse(PositiveDuration, silence, 'silence'))),
  );
}

interface Hearing {
  judges: Judge[];
  /** A turn is each reply and each command's output, or each line of them as it comes. */
  turns: 'calls' | 'lines';
  branch: { name: string; signal: AbortSignal };
  stop(reason: string): void;
  /** A judge has thrown. */
  fail(error: unknown): void;
}

export class Judging {
  readonly #hearing: Hearing;
  readonly #turns: Turn[] = [];
  #judged: Promise<void> = Promise.resolve();
  #stopTimer: (() => void) | undefined;
  #isOver = false;

  constructor(hearing: Hearing) {
    this.#hearing = hearing;
    this.#listen();
  }

  /** Rejects if the branch has been stopped. */
  async report(input: string, output: string): Promise<void> {
    this.#judged = this.#judged
      .then(() => this.#judge(input, output))
      .catch((error: unknown) => {
        if (!this.#hearing.branch.signal.aborted) this.#hearing.fail(error);
      });
    await this.#judged;
    this.#hearing.branch.signal.throwIfAborted();
  }

  readonly watch = (input: string): CallWatcher => {
    const isByLine = this.#hearing.turns === 'lines';
    let [line, hasStreamed] = ['', false];
    const output = async (text: string): Promise<void> => {
      this.#listen();
      if (!isByLine) return;
      hasStreamed = true;
      const lines = (line + text).split('\n');
      line = clip(lines.pop() ?? '', TURN_CHARACTERS);
      for (const each of lines) if (each.trim() !== '') await this.report(input, each);
    };
    return {
      output,
      end: (all) => (isByLine ? output(hasStreamed ? '\n' : `${all}\n`) : this.report(input, all)),
    };
  };

  /** What the branch does from now on, such as its tests, is not judged. */
  end(): void {
    this.#isOver = true;
    this.#stopTimer?.();
  }

  async #judge(input: string, output: string): Promise<void> {
    const hearing = this.#hearing;
    if (this.#isOver || hearing.branch.signal.aborted) return;
    // The time that a judge takes is not the branch's.
    this.#stopTimer?.();
    const index = (this.#turns.at(-1)?.index ?? -1) + 1;
    if (
      this.#turns.push({
        index,
        input: clip(input, TURN_CHARACTERS),
        output: clip(output, TURN_CHARACTERS),
      }) > KEPT_TURNS
    )
      this.#turns.shift();
    for (const judge of hearing.judges) {
      const reason = await judge([...this.#turns], hearing.branch);
      if (!reason) continue;
      hearing.stop(reason);
      return;
    }
    this.#listen();
  }

  #listen(): void {
    this.#stopTimer?.();
    const silenceMs = silenceMsOf(this.#hearing.judges);
    if (!this.#isOver && silenceMs !== Infinity)
      this.#stopTimer = after(silenceMs, () =>
        this.#hearing.stop(`stalled: no output for ${silenceMs / 1000} s`),
      );
  }
}
