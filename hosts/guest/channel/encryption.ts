// Encrypts what a guest keeps for its hosts but must neither read nor choose. A guest that could choose the values
// to redact could make the search for them take hours, and one that could read them would get back a revoked secret.
import { createCipheriv, createDecipheriv, createHash, randomBytes } from 'node:crypto';
import type { z } from 'zod';

const CIPHER = 'aes-256-gcm';
const NONCE_BYTES = 12;
const TAG_BYTES = 16;

/** The key for guests that no host runs, such as those of `torpor try` and of a template's build. */
export const PROCESS_KEY: Buffer = randomBytes(32);

/** All hosts of a bus know the id of its store, and no guest does. */
export function redactionKeyOf(storeId: string): Buffer {
  return createHash('sha256').update(`redactions ${storeId}`).digest();
}

export function encrypt(key: Buffer, value: unknown): Buffer {
  const nonce = randomBytes(NONCE_BYTES);
  const cipher = createCipheriv(CIPHER, key, nonce);
  return Buffer.concat([nonce, cipher.update(JSON.stringify(value)), cipher.final(), cipher.getAuthTag()]);
}

/** Returns undefined if the data is missing, has been changed, or was encrypted with another key. */
export function decrypt<T>(key: Buffer, schema: z.ZodType<T>, encrypted: Buffer | undefined): T | undefined {
  if (!encrypted) return undefined;
  try {
    const nonce = encrypted.subarray(0, NONCE_BYTES);
    const decipher = createDecipheriv(CIPHER, key, nonce, { authTagLength: TAG_BYTES });
    decipher.setAuthTag(encrypted.subarray(-TAG_BYTES));
    const text = Buffer.concat([
      decipher.update(encrypted.subarray(NONCE_BYTES, -TAG_BYTES)),
      decipher.final(),
    ]);
    return schema.parse(JSON.parse(text.toString()));
  } catch {
    return undefined;
  }
}
