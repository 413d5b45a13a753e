// What a host, which makes links, and a gateway, which serves them, must agree on.
import type { Link } from './views.js';

/** The query parameter that holds a private link's token. */
export const TOKEN_PARAMETER = 'torpor_token';
/** Lets a gateway, or a scanner for leaked secrets, tell a link's token from any other. */
export const TOKEN_PREFIX = 'torporlink_';

export function expiryMsOf({ expiresAt }: Pick<Link, 'expiresAt'>): number {
  return expiresAt === undefined ? Infinity : Date.parse(expiresAt);
}

export function hasExpired(link: Pick<Link, 'expiresAt'>, nowMs: number): boolean {
  return expiryMsOf(link) <= nowMs;
}
