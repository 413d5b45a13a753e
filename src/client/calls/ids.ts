import { createHash, randomUUID } from 'node:crypto';
import { parse } from '../../../schemas/parsing/parse.js';
import { isName, Name } from '../../../schemas/values/names.js';

export function parseVmName(vm: string): string {
  return parse(Name, vm, 'VM name');
}

/** Makes up an id if there is none. An id that is not a valid name, such as a webhook's, is hashed, so repeats still match. */
export function toRequestId(id: string | undefined): string {
  if (id === undefined) return randomUUID();
  return isName(id) ? id : `h-${createHash('sha256').update(id).digest('hex').slice(0, 40)}`;
}

/** Derives the id of one step from the id of a call that makes several requests, so that the whole call is safe to repeat. */
export function stepId(id: string, step: string): string {
  return createHash('sha256').update(`${id}\n${step}`).digest('hex').slice(0, 20);
}
