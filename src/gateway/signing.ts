import { createHash, createHmac, timingSafeEqual } from 'node:crypto';

const LEAST_KEY_BYTES = 16;

/** Takes the same time wherever they differ. */
export function isSameSecret(one: string, other: string): boolean {
  const digest = (text: string): Buffer => createHash('sha256').update(text).digest();
  return timingSafeEqual(digest(one), digest(other));
}

export function hmac(key: string | Buffer, prefix: string, body: Uint8Array): Buffer {
  return createHmac('sha256', key).update(prefix).update(body).digest();
}

/** Of Standard Webhooks. Undefined if the secret is not one. */
export function standardKey(secret: string): Buffer | undefined {
  const key = Buffer.from(/^(?:whsec_)?([A-Za-z0-9+/]+={0,2})$/.exec(secret)?.[1] ?? '', 'base64');
  return key.length >= LEAST_KEY_BYTES ? key : undefined;
}

export function standardSignature(secret: string, id: string, seconds: string, body: Uint8Array): string {
  return `v1,${hmac(standardKey(secret) ?? secret, `${id}.${seconds}.`, body).toString('base64')}`;
}
