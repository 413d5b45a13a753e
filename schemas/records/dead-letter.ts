import { z } from 'zod';
import { ErrorBody } from '../errors.js';
import { Name } from '../values/names.js';

/** A message that could not be answered, with its own `id`, `subject` and `headers`. This is a stored format. */
export const DeadLetter = z.object({
  format: z.literal(1),
  vm: z.string(),
  /** Null if no VM took the message. */
  uid: z.string().nullable(),
  id: Name,
  subject: z.string(),
  headers: z.array(z.tuple([z.string(), z.string()])),
  error: ErrorBody,
  attempts: z.int(),
  /** The subject that holds the message's bytes. */
  body: z.string(),
});
export type DeadLetter = z.infer<typeof DeadLetter>;
