import { z } from 'zod';

/** A name or an id. It is safe to use as one token of a subject, as a key and as a file name. */
export const Name = z
  .string()
  .regex(
    /^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$/,
    'use 1 to 63 letters, digits, "_" or "-", with a letter or digit first',
  );

/** Takes the place, in a subject, of a name that could not be read. No real name can equal it. */
export const UNREADABLE_NAME = '_';

export const TemplateReference = z
  .string()
  .regex(
    /^[A-Za-z0-9][A-Za-z0-9_-]{0,62}(@[1-9]\d{0,8})?$/,
    'use a name such as "bot", or a version such as "bot@8"',
  );

/** Names an effect, a timer, a hold or a signal. It is never part of a subject. */
export const Key = z
  .string()
  // eslint-disable-next-line no-control-regex
  .regex(/^[^\x00-\x1f\x7f]{1,256}$/, 'use 1 to 256 characters, and no control character');

/** Identifies one of a VM's dead letters. */
export const LetterKey = z.string().regex(/^\d{1,20}-\d{1,20}$/, 'use the "letter" that the list shows');

export const LINK_ID_CHARACTERS = 24;

/** Identifies a link, and is the first label of its host name. */
export const LinkId = z
  .string()
  .regex(new RegExp(`^[0-9a-f]{${LINK_ID_CHARACTERS}}$`), 'use the "id" that the list of links shows');

export const Port = z.int().min(1).max(65_535);

/** The id under which a failed request is sent again. `receipt` is its position, which is also its dead letter's key. */
export const resentId = (receipt: string): string => `again-${receipt}`;

export const DEFAULT_TEMPLATE = 'default';

/** SHA-256, in hexadecimal. */
export const Digest = z.string().regex(/^[0-9a-f]{64}$/);

export const Traceparent = z.string().regex(/^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$/);

export function isName(text: unknown): text is string {
  return Name.safeParse(text).success;
}
