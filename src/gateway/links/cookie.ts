// The cookie for which a browser trades a link's token, and the requests in which it counts.
import type { IncomingMessage } from 'node:http';

const NAME = 'torpor_link';
/** A browser lets no other host under the domain set a cookie with this prefix. */
const SECURE_NAME = `__Host-${NAME}`;
const LONGEST_SECONDS = 30 * 86_400;

/** `cookie` begins with `name=value`, as in both "Cookie" and "Set-Cookie". */
export function isTorporCookie(cookie: string): boolean {
  return [NAME, SECURE_NAME].includes(cookie.split('=', 1).join().trim());
}

/**
 * The secure cookie also works in a frame on another site. Over plain HTTP only some browsers take it, and only from
 * localhost, so an ordinary one goes with it there.
 */
export function cookiesFor(token: string, scheme: string, lifeMs: number): string[] {
  const rest = `${token}; Path=/; HttpOnly; Max-Age=${Math.min(Math.ceil(lifeMs / 1000), LONGEST_SECONDS)}`;
  const secure = `${SECURE_NAME}=${rest}; Secure; SameSite=None; Partitioned`;
  return scheme === 'https' ? [secure] : [secure, `${NAME}=${rest}; SameSite=Lax`];
}

export function tokensInCookies(request: IncomingMessage): string[] {
  if (isFromOtherPage(request)) return [];
  const cookies = (request.headers.cookie ?? '').split(';').filter(isTorporCookie);
  return cookies.map((cookie) => cookie.slice(cookie.indexOf('=') + 1).trim());
}

/**
 * All links under one domain are one site to a browser, so `SameSite` would let a page of one link send requests with
 * another's cookie. Another page may only send the visitor here, as a click does.
 */
function isFromOtherPage({ method, headers }: IncomingMessage): boolean {
  const { origin, host, 'sec-fetch-site': site, 'sec-fetch-dest': destination } = headers;
  if (site === undefined) return origin !== undefined && origin.replace(/^https?:\/\//, '') !== host;
  return site !== 'same-origin' && site !== 'none' && !(destination === 'document' && method === 'GET');
}
