// How a proxy passes headers on with Node's HTTP, so that they keep their order, case, repeats and bytes.
import type { IncomingMessage, ServerResponse } from 'node:http';

export type Header = [name: string, value: string];

/** These are about one connection, and a proxy has two. It answers "Expect" itself, and passes on no trailers. */
const HOP_BY_HOP = ['connection', 'keep-alive', 'proxy-connection', 'te', 'trailer', 'upgrade', 'expect'];
/** "Connection" can name more headers to drop, but never these: a body could then be read as another request. */
const FRAMING = ['content-length', 'transfer-encoding', 'host'];
const BODILESS_METHODS = ['GET', 'HEAD', 'DELETE', 'OPTIONS', 'TRACE'];

export const WEBSOCKET_HEADERS: Header[] = [
  ['Connection', 'Upgrade'],
  ['Upgrade', 'websocket'],
];

/** Node would keep only the first 1,000 headers, though its parser obeys them all. Their size is still limited. */
export function readingAllHeaders<T extends { maxHeadersCount: number | null }>(serverOrRequest: T): T {
  return Object.assign(serverOrRequest, { maxHeadersCount: 0 });
}

/** The headers to pass on. `unwanted` has more names to leave out, in lower case. */
export function endToEndHeaders({ rawHeaders, headers }: IncomingMessage, unwanted: string[] = []): Header[] {
  const named = (headers.connection ?? '').toLowerCase().split(/\s*,\s*/);
  const dropped = [...HOP_BY_HOP, ...unwanted, ...named.filter((name) => !FRAMING.includes(name))];
  const passed: Header[] = [];
  for (let at = 0; at < rawHeaders.length; at += 2) {
    const [name = '', value = ''] = rawHeaders.slice(at, at + 2);
    if (!dropped.includes(name.toLowerCase())) passed.push([name, value]);
  }
  if (!('content-disposition' in headers)) return passed;
  // Node garbles a file name that is not ASCII if it has seen the length by then.
  const isLength = ([name]: Header): number => Number(name.toLowerCase() === 'content-length');
  return passed.sort((one, other) => isLength(one) - isLength(other));
}

/** Without a length, Node would send a request's empty body in chunks, which some servers refuse. */
export function lengthOfNoBody({ method = '', headers }: IncomingMessage): Header[] {
  const isFramed = 'content-length' in headers || 'transfer-encoding' in headers;
  return isFramed || BODILESS_METHODS.includes(method) ? [] : [['Content-Length', '0']];
}

/** A header's text has one character for each of its bytes, and Node's own `flushHeaders` would write it as UTF-8. */
export function flushHeaders(response: ServerResponse): void {
  response.socket?.setDefaultEncoding('latin1');
  response.flushHeaders();
  response.socket?.setDefaultEncoding('utf8');
}
