import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { Options } from '../../../schemas/values/options.js';

/** Refuses options that are too large for a record, or that ask for more memory than the template allows. */
export function assertOptionsFit(options: Options, maxMemoryMib = Infinity): void {
  const bytes = Buffer.byteLength(JSON.stringify(options));
  if (bytes > LIMITS.optionsBytes) {
    const problem = `command, env and labels have ${bytes} bytes, and the limit is ${LIMITS.optionsBytes}.`;
    throw new TorporError('too_large', `${problem} Put large scripts and data in files, with exec.`);
  }
  if (options.memoryMib > maxMemoryMib) {
    const message = `memoryMib is ${options.memoryMib}, and the template allows ${maxMemoryMib}. Ask for less, or use a template with a higher maxMemoryMib. For "default", that is the host's --max-memory-mib.`;
    throw new TorporError('invalid_request', message);
  }
}
