import { z } from 'zod';

/** Safe as one token of a subject, as a key and as a file name. */
export const Name = z
  .string()
  .regex(
    /^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$/,
    'use 1 to 63 letters, digits, "_" or "-", with a letter or digit first',
  );

/** Stands in a subject for a name that could not be read. No real name can equal it. */
export const UNREADABLE_NAME = '_';

export const TemplateReference = z
  .string()
  .regex(
    /^[A-Za-z0-9][A-Za-z0-9_-]{0,62}(@[1-9]\d{0,8})?$/,
    'use a name such as "bot", or a version such as "bot@8"',
  );

export const DEFAULT_TEMPLATE = 'default';

/** SHA-256, in hexadecimal. */
export const Digest = z.string().regex(/^[0-9a-f]{64}$/);

export const Traceparent = z.string().regex(/^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$/);

export function isName(text: unknown): text is string {
  return Name.safeParse(text).success;
}
