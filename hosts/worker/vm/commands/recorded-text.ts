import type { EventData } from '../../../../schemas/events/events.js';
import { LIMITS } from '../../../../schemas/limits.js';
import type { Redactor } from '../../../../src/supervisor/redactor.js';

type CommandLine = Pick<EventData<'exec.started'>, 'command' | 'cwd' | 'user' | 'truncated'>;
type Text = string | Buffer;

/** Prepares a caller's text for one event: it redacts secrets, and cuts the whole to a limit. */
export class RecordedText {
  #left: number = LIMITS.recordedCharacters;
  #isCut = false;

  constructor(private readonly redactor: Redactor | undefined) {}

  /** Read it after the last call of `take`. */
  get truncated(): true | undefined {
    return this.#isCut || undefined;
  }

  take(text: Text): string;
  take(text: Text | undefined): string | undefined;
  take(text: Text | undefined): string | undefined {
    if (text === undefined) return undefined;
    const bytes = Buffer.from(text).toString('latin1');
    const whole = Buffer.from(this.redactor?.redact(bytes) ?? bytes, 'latin1').toString();
    const kept = whole.slice(0, this.#left).replace(/\p{Surrogate}$/u, '');
    this.#isCut ||= kept !== whole;
    // An empty argument counts too, so that their number has a limit.
    this.#left = Math.max(this.#left - whole.length - 1, 0);
    return kept;
  }

  /** Variables and input are never recorded. */
  commandLine({
    command,
    cwd,
    user,
  }: {
    command: Text[];
    cwd?: Text | undefined;
    user?: Text | undefined;
  }): CommandLine {
    const own = { user: this.take(user), command: [] as string[] };
    for (const argument of command) {
      if (this.#left > 0) own.command.push(this.take(argument));
      else this.#isCut = true;
    }
    return { ...own, cwd: this.take(cwd), truncated: this.truncated };
  }
}
