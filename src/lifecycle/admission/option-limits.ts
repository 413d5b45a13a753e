import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { Options } from '../../../schemas/values/options.js';

/** Refuses options that are too large for a record, or that ask for more memory than the template allows. */
export function assertOptionsFit(options: Options, maxMemoryMib = Infinity): void {
  const bytes = Buffer.byteLength(JSON.stringify(options));
  if (bytes > LIMITS.optionsBytes) {
    const remedy = 'Put large scripts and data in files, with exec.';
    throw new TorporError(
      'too_large',
      `command, env and labels have ${bytes} bytes, and the limit is ${LIMITS.optionsBytes}. ${remedy}`,
    );
  }
  if (options.memoryMib > maxMemoryMib) {
    const remedy =
      'Ask for less, or use a template with a higher maxMemoryMib. For "default", that is the host\'s --max-memory-mib.';
    throw new TorporError(
      'invalid_request',
      `memoryMib is ${options.memoryMib}, and the template allows ${maxMemoryMib}. ${remedy}`,
    );
  }
}
