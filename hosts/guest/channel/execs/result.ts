// Puts an exec's result together from the guest's frames.
import type { ExecExit, Process } from '../../../../schemas/guest/processes.js';
import { type GuestExecResult, RefusalCode } from '../../../../schemas/guest/protocol.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { decodeFields, type Fields, parseFields } from '../../../../schemas/tunnel/fields.js';
import { FRAME, type Frame, ProtocolError } from '../../../../schemas/tunnel/packets.js';
import { ExitFields, failureIn, ProcessFields } from '../../../../schemas/tunnel/results.js';
import { ByteCollector } from '../../../../src/supervisor/byte-collector.js';
import type { Note } from './note.js';
import { CALL_STREAM, LIST_STREAM } from './requests.js';

const CANNOT_RUN = 126;
const NO_OUTPUT = { exitCode: 0, signal: null, timedOut: false, stdout: '', stderr: '', truncated: false };
/** Those that run, those that have ended, and an attachment's own. */
const MAX_PROCESSES = 2 * LIMITS.processes + 1;

export class ResultReader {
  /** The first frame that the result is made of. It is never acknowledged, so the next worker gets it too. */
  firstFrame: number | undefined;
  readonly #output = { [FRAME.data]: new ByteCollector(), [FRAME.stderr]: new ByteCollector() };
  readonly #processes: Process[] = [];
  /** What the `close` of the exec's call says. */
  #ending: GuestExecResult | undefined;
  #hasListed = false;

  constructor(private readonly note: Note) {}

  get hasEnded(): boolean {
    return this.#ending !== undefined;
  }

  /** Undefined until the guest has sent all of it. */
  get result(): GuestExecResult | undefined {
    const { kind, process, isAbandoned, hasLostOutput } = this.note;
    const ending = this.#ending;
    if (!ending || ending.refusal) return ending;
    const truncated = ending.truncated || hasLostOutput;
    if (kind === 'report') return { ...ending, processes: this.#processes };
    if (kind !== 'attach') return { ...ending, truncated };
    if (isAbandoned && !this.#hasListed) return undefined;
    const own = this.#processes.find(({ id }) => id === process);
    return { ...ending, ...own?.exit, truncated, processes: own ? [own] : [] };
  }

  take({ stream, type, payload }: Frame, number: number): void {
    if (type === FRAME.data || type === FRAME.stderr) {
      if (this.#output[type].length + payload.length > LIMITS.execOutputBytes)
        throw new ProtocolError('an exec has more output than it was to keep');
      this.#output[type].add(payload);
    } else if (type === FRAME.info) {
      if (this.#processes.length === MAX_PROCESSES) throw new ProtocolError('too many processes are listed');
      const process = parseFields(ProcessFields, decodeFields(payload));
      this.#processes.push({ ...process, exit: process.exit && plainExit(process.exit) });
    } else if (type !== FRAME.close) return;
    else if (stream === LIST_STREAM) this.#hasListed = true;
    else if (stream === CALL_STREAM) this.#ending ??= this.#endingOf(decodeFields(payload));
    this.firstFrame ??= number;
  }

  #endingOf(fields: Fields): GuestExecResult {
    const { kind, isAbandoned } = this.note;
    const failure = failureIn('the VM', fields);
    if (failure && !(failure.errno === 'ECANCELED' && kind === 'attach' && isAbandoned))
      return refused(
        RefusalCode.catch('invalid_request').parse(failure.code),
        failure.message.charAt(0).toUpperCase() + failure.message.slice(1),
      );
    return {
      ...NO_OUTPUT,
      ...((kind === 'stored' || kind === 'live') && plainExit(parseFields(ExitFields, fields))),
      stdout: this.#output[FRAME.data].bytes.toString('base64'),
      stderr: this.#output[FRAME.stderr].bytes.toString('base64'),
      truncated: fields.truncated !== undefined,
    };
  }
}

export function refused(code: NonNullable<GuestExecResult['refusal']>['code'], why: string): GuestExecResult {
  const message = why.slice(0, LIMITS.errorCharacters);
  return { ...NO_OUTPUT, exitCode: CANNOT_RUN, refusal: { code, message } };
}

/** Results and events have `oomKilled` only when it is true. */
function plainExit({ oomKilled, ...exit }: ExecExit): ExecExit {
  return oomKilled ? { ...exit, oomKilled } : exit;
}
