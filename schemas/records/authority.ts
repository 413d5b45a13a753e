// The fleet's certificate authority for bound secrets. These are stored formats: a change needs a new `format`.
import { z } from 'zod';

/** Kept on the bus, where clients can read it too. The key is in the snapshot store, which clients do not have. */
export const AuthorityRecord = z.object({
  format: z.literal(1),
  /** Names the key's file in the store. */
  id: z.uuid(),
  certificate: z.string(),
  /** Decrypts the key, so that the store alone does not give it away either. */
  passphrase: z.string(),
});
export type AuthorityRecord = z.infer<typeof AuthorityRecord>;

/** The file in the store. `key` is an encrypted PKCS #8 key in PEM. */
export const AuthorityKeyFile = z.object({ format: z.literal(1), key: z.string() });
