// Signatures for webhooks in both directions, and the comparison of secrets.
import { createHash, createHmac, timingSafeEqual } from 'node:crypto';

const MIN_KEY_BYTES = 16;

/** Compares in constant time, so that the timing does not reveal where the two differ. */
export function isSameSecret(one: string, other: string): boolean {
  const digest = (text: string): Buffer => createHash('sha256').update(text).digest();
  return timingSafeEqual(digest(one), digest(other));
}

export function digestOf(data: Buffer | string): string {
  return createHash('sha256').update(data).digest('hex');
}

export function hmacHex(key: string, prefix: string, body: Uint8Array): string {
  return hmac(key, prefix, body).toString('hex');
}

function hmac(key: string | Buffer, prefix: string, body: Uint8Array): Buffer {
  return createHmac('sha256', key).update(prefix).update(body).digest();
}

/** Decodes a Standard Webhooks secret ("whsec_..."). Returns undefined if it is malformed or too short. */
export function standardKey(secret: string): Buffer | undefined {
  const key = Buffer.from(/^(?:whsec_)?([A-Za-z0-9+/]+={0,2})$/.exec(secret)?.[1] ?? '', 'base64');
  return key.length >= MIN_KEY_BYTES ? key : undefined;
}

export function standardSignature(secret: string, id: string, seconds: string, body: Uint8Array): string {
  return `v1,${hmac(standardKey(secret) ?? secret, `${id}.${seconds}.`, body).toString('base64')}`;
}
