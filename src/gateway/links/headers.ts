// Decides which headers pass between a visitor and a guest. All others keep their order, their case and their repeats.
import type { IncomingMessage } from 'node:http';
import { HEADER } from '../../../schemas/values/headers.js';
import { isTorporCookie } from './cookie.js';

type Header = [name: string, value: string];

/** These are about one connection. The gateway answers "Expect" itself, and passes on no trailers. */
const HOP_BY_HOP = ['connection', 'keep-alive', 'proxy-connection', 'te', 'trailer', 'upgrade', 'expect'];
/** "Connection" can name more headers to drop, but never these: a body could then be read as another request. */
const FRAMING = ['content-length', 'transfer-encoding', 'host'];
const BODILESS_METHODS = ['GET', 'HEAD', 'DELETE', 'OPTIONS', 'TRACE'];
/** Only Torpor sets these. CGI and WSGI servers read "_" as "-". */
const TORPOR_HEADER = /^torpor[-_]/i;
const WEBSOCKET: Header[] = [
  ['Connection', 'Upgrade'],
  ['Upgrade', 'websocket'],
];

export interface Forwarding {
  /** The scheme of the link's URL. */
  scheme: string;
  isWebSocket: boolean;
  /** Whether "Authorization" has a token of Torpor's, and not one of the app's own. */
  hasTorporBearer: boolean;
  user: string | undefined;
}

export function headersForGuest(request: IncomingMessage, forwarding: Forwarding): string[] {
  const { scheme, isWebSocket, hasTorporBearer, user } = forwarding;
  const passed = endToEnd(request).flatMap(([name, value]): Header[] => {
    const lower = name.toLowerCase();
    if (lower === 'x-forwarded-for' || lower === 'x-forwarded-proto') return [];
    if (lower === 'authorization' && hasTorporBearer) return [];
    if (lower !== 'cookie') return [[name, value]];
    const others = value.split(';').filter((cookie) => !isTorporCookie(cookie));
    return others.length > 0 ? [[name, others.join(';').trimStart()]] : [];
  });
  const senders = [request.headers['x-forwarded-for'], request.socket.remoteAddress].filter(Boolean);
  passed.push(['X-Forwarded-For', senders.join(', ')], ['X-Forwarded-Proto', scheme]);
  if (user !== undefined) passed.push([HEADER.user, user]);
  if (isWebSocket) passed.push(...WEBSOCKET);
  // Without a length, Node would send the empty body in chunks, which some servers refuse.
  const isFramed = 'content-length' in request.headers || 'transfer-encoding' in request.headers;
  if (!isFramed && !BODILESS_METHODS.includes(request.method ?? '')) passed.push(['Content-Length', '0']);
  return passed.flat();
}

export function headersForVisitor(response: IncomingMessage): string[] {
  const passed = endToEnd(response).filter(([name, value]) => {
    const lower = name.toLowerCase();
    if (lower === 'set-cookie') return !isTorporCookie(value);
    // A browser would clear the cookies of every link under the domain.
    if (lower === 'clear-site-data') return !/cookies|\*/i.test(value);
    return lower !== 'transfer-encoding';
  });
  return [...passed, ...(response.statusCode === 101 ? WEBSOCKET : [])].flat();
}

function endToEnd({ rawHeaders, headers }: IncomingMessage): Header[] {
  const named = (headers.connection ?? '').toLowerCase().split(/\s*,\s*/);
  const dropped = [...HOP_BY_HOP, ...named.filter((name) => !FRAMING.includes(name))];
  const passed: Header[] = [];
  for (let at = 0; at < rawHeaders.length; at += 2) {
    const [name = '', value = ''] = rawHeaders.slice(at, at + 2);
    if (!TORPOR_HEADER.test(name) && !dropped.includes(name.toLowerCase())) passed.push([name, value]);
  }
  if (!('content-disposition' in headers)) return passed;
  // Node garbles a file name that is not ASCII if it has seen the length by then.
  const isLength = ([name]: Header): number => Number(name.toLowerCase() === 'content-length');
  return passed.sort((one, other) => isLength(one) - isLength(other));
}
