// Takes secrets out of the parts of an exec's outcome that are stored on the bus.
import type { GuestExecResult } from '../../../../schemas/guest/protocol.js';
import { LIMITS } from '../../../../schemas/limits.js';
import type { Redactor } from '../../../../src/supervisor/redactor.js';

/** `redactor` works on bytes, as latin1 text. */
export function redactOutcome(outcome: GuestExecResult, redactor: Redactor): GuestExecResult {
  const { stdout, stderr, processes, refusal, truncated } = outcome;
  const redactOutput = (base64: string): string => {
    const bytes = Buffer.from(base64, 'base64');
    const isCut = truncated && bytes.length >= LIMITS.execOutputBytes;
    return redactBytes(bytes, redactor, isCut).toString('base64');
  };
  return {
    ...outcome,
    stdout: redactOutput(stdout),
    stderr: redactOutput(stderr),
    processes: processes?.map((process) => ({
      ...process,
      command: redactText(process.command, redactor, LIMITS.processCommandCharacters),
    })),
    refusal: refusal && {
      ...refusal,
      message: redactText(refusal.message, redactor, LIMITS.errorCharacters),
    },
  };
}

/** The guest cuts the text at `mostCharacters`, and the result is no longer than that. */
export function redactText(text: string, redactor: Redactor, mostCharacters: number): string {
  // A cut can leave half of a surrogate pair, which no secret starts with.
  const bytes = Buffer.from(text.replace(/\p{Surrogate}$/u, ''));
  const isCut = text.length >= mostCharacters;
  return redactBytes(bytes, redactor, isCut).toString().slice(0, mostCharacters);
}

/** Bytes that were cut short may end with the start of a secret, which is dropped. */
function redactBytes(bytes: Buffer, redactor: Redactor, isCut: boolean): Buffer {
  const text = bytes.toString('latin1');
  return Buffer.from(isCut ? redactor.split(text)[0] : redactor.redact(text), 'latin1');
}
