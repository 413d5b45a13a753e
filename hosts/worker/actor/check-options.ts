import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { Options } from '../../../schemas/options.js';
import { encodeJson } from '../../../src/bus/messages.js';
import type { LocalSnapshot } from '../../snapshots/local.js';

/** Into a record, and into the template if that is given. */
export function assertOptionsFit(options: Options, template: LocalSnapshot | undefined): void {
  const bytes = encodeJson(options).length;
  if (bytes > LIMITS.optionsBytes) {
    const remedy = 'Put large scripts and data in files, with exec.';
    throw new TorporError(
      'too_large',
      `command, env and labels have ${bytes} bytes, and the limit is ${LIMITS.optionsBytes}. ${remedy}`,
    );
  }
  const maxMemoryMib = template?.manifest.guest.maxMemoryMib ?? Infinity;
  if (options.memoryMib > maxMemoryMib) {
    const remedy =
      'Ask for less, or create the VM on a host that was started with a higher --max-memory-mib.';
    throw new TorporError(
      'invalid_request',
      `memoryMib is ${options.memoryMib}, and the template allows ${maxMemoryMib}. ${remedy}`,
    );
  }
}
