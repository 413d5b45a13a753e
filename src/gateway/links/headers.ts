// Decides which headers pass between a visitor and a guest. All others keep their order, their case and their repeats.
import type { IncomingMessage } from 'node:http';
import { HEADER } from '../../../schemas/values/headers.js';
import { endToEndHeaders, type Header, lengthOfNoBody, WEBSOCKET_HEADERS } from '../../http/headers.js';
import { isTorporCookie } from './cookie.js';

/** Only Torpor sets these. CGI and WSGI servers read "_" as "-". */
const TORPOR_HEADER = /^torpor[-_]/i;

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
  if (isWebSocket) passed.push(...WEBSOCKET_HEADERS);
  passed.push(...lengthOfNoBody(request));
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
  return [...passed, ...(response.statusCode === 101 ? WEBSOCKET_HEADERS : [])].flat();
}

function endToEnd(message: IncomingMessage): Header[] {
  return endToEndHeaders(message).filter(([name]) => !TORPOR_HEADER.test(name));
}
