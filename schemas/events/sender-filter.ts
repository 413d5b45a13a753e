// Selects events by who caused them.
import { z } from 'zod';
import type { CloudEvent } from './events.js';

/** `token` is the word that people use for the type `api_key`. */
const SENDER =
  /^(token|api_key|webhook|link|vm|user|system|unauthenticated|unknown)(?::([A-Za-z0-9][\w-]{0,62}))?$/;

export interface SenderFilter {
  type: string;
  /** Undefined for any sender of that type. */
  id: string | undefined;
}

/** A type, or a type and a name, as in `token:ci`. */
export const SenderFilter = z
  .string()
  .regex(
    SENDER,
    'use TYPE:NAME or TYPE, such as "token:ci". The types are token, webhook, link, vm, user, system, unauthenticated and unknown',
  )
  .transform((text): SenderFilter => {
    const [type = '', id] = text.split(':');
    return { type: type === 'token' ? 'api_key' : type, id };
  });

/** A name that is only claimed never matches, and nor does an event that has no sender. */
export function isFrom({ authtype, authid }: CloudEvent, { type, id }: SenderFilter): boolean {
  return authtype === type && (id === undefined || authid === id);
}
