// The stored form of an encrypted object. `docs/snapshots.md` describes it; a change needs a new format.
import { createHash, hkdfSync, randomBytes, subtle, type webcrypto } from 'node:crypto';
import { TorporError } from '../../../schemas/errors.js';

const MAGIC = Buffer.from('TORPENC');
const FORMAT = 1;
export const KEY_ID_BYTES = 8;
const SALT_BYTES = 24;
const CHECK_BYTES = 4;
const KEY_ID_AT = MAGIC.length + 1;
const SALT_AT = KEY_ID_AT + KEY_ID_BYTES;
const CHECK_AT = SALT_AT + SALT_BYTES;
const HEADER_BYTES = CHECK_AT + CHECK_BYTES;

export interface StoreKey {
  /** A hexadecimal id that reveals nothing about the secret. */
  id: string;
  secret: Buffer;
}

export async function encrypt(key: StoreKey, name: string, data: Uint8Array): Promise<Uint8Array> {
  const salt = randomBytes(SALT_BYTES);
  const fields = Buffer.concat([MAGIC, Buffer.of(FORMAT), Buffer.from(key.id, 'hex'), salt]);
  const header = Buffer.concat([fields, checksumOf(fields)]);
  const ciphertext = await subtle.encrypt(...(await cipherFor(key, header, name)), data);
  return Buffer.concat([header, new Uint8Array(ciphertext)]);
}

/**
 * Returns undefined unless `stored` begins with an intact header. The header's checksum is what distinguishes a
 * damaged key id from the id of a key that this host lacks.
 */
export function keyIdOf(stored: Uint8Array, name: string): string | undefined {
  const header = Buffer.from(stored.subarray(0, HEADER_BYTES));
  if (!header.subarray(0, MAGIC.length).equals(MAGIC)) return undefined;
  if (!checksumOf(header.subarray(0, CHECK_AT)).equals(header.subarray(CHECK_AT))) return undefined;
  const format = header.readUInt8(MAGIC.length);
  if (format !== FORMAT) {
    const message = `${name} is encrypted in format ${format}; this release reads ${FORMAT}. Upgrade Torpor.`;
    throw new TorporError('incompatible', message);
  }
  return header.toString('hex', KEY_ID_AT, SALT_AT);
}

/** Returns undefined if the object was altered, or was stored under another name. */
export async function decrypt(
  key: StoreKey,
  name: string,
  stored: Uint8Array,
): Promise<Uint8Array | undefined> {
  const cipher = await cipherFor(key, stored.subarray(0, HEADER_BYTES), name);
  return subtle.decrypt(...cipher, stored.subarray(HEADER_BYTES)).then(
    (data) => new Uint8Array(data),
    () => undefined,
  );
}

/** Each object has a key of its own, as random nonces under one key are safe for only 2^32 objects. */
async function cipherFor(
  { secret }: StoreKey,
  header: Uint8Array,
  name: string,
): Promise<[webcrypto.AesGcmParams, webcrypto.CryptoKey]> {
  // The first 32 bytes are the AES key, and the other 12 are the nonce.
  const derived = hkdfSync('sha256', secret, header.subarray(SALT_AT, CHECK_AT), 'torpor object', 32 + 12);
  const additionalData = Buffer.concat([header, Buffer.from(name)]);
  return [
    { name: 'AES-GCM', iv: derived.slice(32), additionalData },
    await subtle.importKey('raw', derived.slice(0, 32), 'AES-GCM', false, ['encrypt', 'decrypt']),
  ];
}

function checksumOf(fields: Uint8Array): Buffer {
  return createHash('sha256').update(fields).digest().subarray(0, CHECK_BYTES);
}
