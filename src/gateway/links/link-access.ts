// Lets a visit through a link, or refuses it. It reads only the bus's records, so a refusal wakes nothing.
import { LRUCache } from 'lru-cache';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import type { StoredLink } from '../../../schemas/records/link.js';
import { setLongTimeout } from '../../../schemas/values/duration.js';
import { expiryMsOf } from '../../../schemas/values/links.js';
import { linkSender } from '../../../schemas/values/sender.js';
import type { GatewayRecords } from '../../client/gateway-records.js';
import { digestOf, isSameSecret } from '../signing.js';
import { bearerOf } from '../tokens.js';
import { cookiesFor, tokensInCookies } from './cookie.js';
import { noSuchLink, VisitError } from './pages.js';
import { atEnd, type Destination, type Visit } from './visit.js';

/** A link never changes, and the VM's host refuses one that was revoked. So it is safe to remember links. */
const REMEMBERED = { max: 10_000, ttl: 60_000 };

const NO_TOKEN =
  'Open the whole URL that you were given, which has a token. A program can also send that token as the header Torpor-Token.';
const NO_SERVICE_WORKER =
  'A private link serves no service worker, because one could read the token in the URL. Use a public link.';

export class LinkAccess {
  readonly #links: LRUCache<string, { vm: string; link: StoredLink }>;

  constructor(private readonly records: Pick<GatewayRecords, 'links' | 'connect'>) {
    this.#links = new LRUCache({ ...REMEMBERED, fetchMethod: (id) => records.links.find(id) });
  }

  /** Gives undefined if it has answered the visit itself, with a cookie. */
  async admit(visit: Visit, id: string): Promise<Destination | undefined> {
    const { request, notes, ending, queryTokens } = visit;
    const found = await this.#links.fetch(id);
    if (!found) throw noSuchLink();
    const { vm, link } = found;
    notes.vm = vm;
    const lifeMs = expiryMsOf(link) - Date.now();
    if (lifeMs <= 0) throw expired();

    const opens = (token: unknown): token is string =>
      typeof token === 'string' && isSameSecret(digestOf(token), link.tokenDigest ?? '');
    const tokens = [...queryTokens, request.headers['torpor-token'], bearerOf(request)];
    if (!link.public && ![...tokens, ...tokensInCookies(request)].some(opens))
      throw new TorporError('unauthenticated', NO_TOKEN);
    const sender = linkSender(id);
    notes.sender = sender;
    if (!link.public && 'service-worker' in request.headers)
      throw new TorporError('forbidden', NO_SERVICE_WORKER);
    const inQuery = queryTokens.find(opens);
    if (inQuery !== undefined && isNavigation(visit)) {
      tradeForCookie(visit, inQuery, lifeMs);
      return undefined;
    }

    if (lifeMs !== Infinity)
      atEnd(
        visit,
        setLongTimeout(lifeMs, () => ending.abort(expired()), { keepsProcess: false }),
      );
    const { port } = link;
    const connect: Destination['connect'] = (signal) =>
      this.records.connect({ vm, port, sender, link: id }, signal).catch((error: unknown) => {
        if (!hasCode(error, 'not_found')) throw error;
        this.#links.delete(id);
        throw noSuchLink();
      });
    return { vm, port, key: id, connect };
  }
}

function expired(): VisitError {
  return new VisitError(410, 'deleted', 'This link has expired', 'Ask for a new one.');
}

/** Over plain HTTP a browser sends only the second header. "Accept" would not do, as some programs ask for HTML too. */
function isNavigation({ request: { headers } }: Visit): boolean {
  return headers['sec-fetch-mode'] === 'navigate' || 'upgrade-insecure-requests' in headers;
}

/** Sends the browser to the same address without the token, so that the guest's page cannot read it there. */
function tradeForCookie({ request, response, scheme, path }: Visit, token: string, lifeMs: number): void {
  const address = `${scheme}://${request.headers.host ?? ''}${path}`;
  // A browser marks a frame's redirected request as coming from the outer page, so the gateway would ignore its cookie.
  // After a refresh, the request comes from the frame itself.
  const isFrame = request.headers['sec-fetch-dest'] === 'iframe';
  response.writeHead(isFrame ? 200 : 303, {
    ...(isFrame ? { Refresh: `0; url=${address}`, 'Content-Type': 'text/html' } : { Location: address }),
    'Set-Cookie': cookiesFor(token, scheme, lifeMs),
    'Cache-Control': 'no-store',
    'Referrer-Policy': 'no-referrer',
    'Content-Length': 0,
  });
  response.end();
}
