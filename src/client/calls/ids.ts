import { createHash, randomUUID } from 'node:crypto';
import { isName } from '../../../schemas/values/names.js';

/** An id from outside, such as a webhook's, is hashed if it does not fit, so the same one always gives the same. */
export function toRequestId(given: string | undefined): string {
  if (given === undefined) return randomUUID();
  return isName(given) ? given : `h-${createHash('sha256').update(given).digest('hex').slice(0, 40)}`;
}

/** Names one of the several requests of a call, so that the call too is safe to repeat. */
export function stepId(id: string, step: string): string {
  return createHash('sha256').update(`${id}\n${step}`).digest('hex').slice(0, 20);
}
