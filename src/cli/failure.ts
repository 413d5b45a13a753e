// Turns an error into a message and an exit code.
import { CommanderError } from '@commander-js/extra-typings';
import { hasCode, TorporError, toTorporError } from '../../schemas/errors.js';
import { formatError, note, printJson } from './output/print.js';

const EXIT_CODES: Record<string, number | undefined> = {
  invalid_request: 2,
  too_large: 2,
  unsupported: 2,
  forbidden: 2,
  not_found: 3,
  conflict: 4,
  bus_unavailable: 5,
  no_host: 5,
  no_room: 5,
  timeout: 6,
};

export const EXIT_CODE_HELP = `
Exit codes:
  0 done   1 failed   2 bad usage   3 not found   4 conflict   5 no bus or host   6 timed out   130 interrupted`;

export const INTERRUPTED = 130;

/** Prints the failure, and returns its exit code. */
export function reportFailure(thrown: unknown, json: boolean): number {
  // Commander has printed its own message, or the help.
  if (thrown instanceof CommanderError) {
    if (thrown.exitCode === 0) return 0;
    if (json) printJson({ ok: false, error: new TorporError('invalid_request', thrown.message).toJSON() });
    return 2;
  }
  if (thrown instanceof Error && thrown.name === 'AbortError') return INTERRUPTED;
  const error = toTorporError(thrown);
  if (json) printJson({ ok: false, error: error.toJSON() });
  else note(`torpor: ${formatError(error)}`);
  if (hasCode(error, 'internal') && process.env.TORPOR_DEBUG) console.error(thrown);
  return EXIT_CODES[error.code] ?? 1;
}
