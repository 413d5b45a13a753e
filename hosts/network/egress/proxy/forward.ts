// Sends one checked request to its server with the bound secrets added, and streams the response back without them.
import {
  type Agent,
  type ClientRequest,
  type IncomingMessage,
  request as httpRequest,
  type ServerResponse,
} from 'node:http';
import { request as httpsRequest } from 'node:https';
import type { Socket } from 'node:net';
import type { Transform } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { TLSSocket } from 'node:tls';
import { createBrotliDecompress, createUnzip } from 'node:zlib';
import { cutOff } from '../../../../src/http/cut-off.js';
import {
  endToEndHeaders,
  flushHeaders,
  type Header,
  lengthOfNoBody,
  readingAllHeaders,
  WEBSOCKET_HEADERS,
} from '../../../../src/http/headers.js';
import { isWebSocket } from '../../../../src/http/upgrade.js';
import { credentialsFor } from './credentials.js';
import { Mask } from './mask.js';
import { Refused } from './refusals.js';
import { connectOptions, type ProxyDeps, type Use } from './upstreams.js';

const MAX_HEADER_BYTES = 64 * 1024;
const DECODERS = new Map<string, () => Transform>([
  ['gzip', createUnzip],
  ['deflate', createUnzip],
  ['br', createBrotliDecompress],
]);

interface Exchange {
  request: IncomingMessage;
  response: ServerResponse;
  path: string;
  agent: Agent;
}

/** Returns once the response has ended, or has become a WebSocket. The proxy follows no redirect. */
export async function forward({ upstreams }: ProxyDeps, exchange: Exchange, use: Use): Promise<void> {
  const { request, response, path, agent } = exchange;
  const isBound = use.secrets.length > 0;
  const { headers: added, ca, revealing } = credentialsFor(use.secrets, request.headers);
  const mask = new Mask(revealing);
  // Nothing can be masked in a compressed response.
  const replaced: Header[] = isBound ? [...added, ['accept-encoding', 'identity']] : [];
  const dropped = [...replaced.map(([name]) => name), ...(isBound ? ['sec-websocket-extensions'] : [])];
  const upgrade = isWebSocket(request) ? WEBSOCKET_HEADERS : [];
  const options = {
    ...connectOptions(use),
    agent,
    path,
    method: request.method,
    headers: [
      ...endToEndHeaders(request, dropped),
      ...replaced,
      ...upgrade,
      ...lengthOfNoBody(request),
    ].flat(),
    maxHeaderSize: MAX_HEADER_BYTES,
  };
  // Node sends no byte of the request until it has verified the certificate.
  const outgoing = isBound
    ? httpsRequest({ ...options, servername: options.host, ca, rejectUnauthorized: true })
    : httpRequest(options);
  readingAllHeaders(outgoing).once('socket', (socket) => upstreams.track(socket, use));
  response.once('close', () => {
    outgoing.destroy();
    // A server may answer before it has read an upload.
    request.unpipe().resume();
  });
  if (upgrade.length > 0) outgoing.end();
  else request.pipe(outgoing);

  const { incoming, upgraded } = await responseTo(outgoing, request);
  // After an error, Node ends a body that has no length as if it were whole.
  outgoing.on('error', () => incoming.complete || cutOff(request));
  if (!upgraded) return relayResponse(incoming, response, mask, isBound);
  if (upgrade.length === 0) throw new Error('The server switched protocols unasked.');
  const lines = endToEndHeaders(incoming)
    .concat(upgrade)
    .map(([name, value]) => `${name}: ${value}\r\n`);
  const guest = request.socket;
  response.detachSocket(guest);
  guest.write(mask.text(`HTTP/1.1 101 Switching Protocols\r\n${lines.join('')}\r\n`), 'latin1');
  upgraded.once('close', () => upgraded.readableEnded || guest.destroy());
  guest.pipe(upgraded).pipe(mask.frames()).pipe(guest);
}

function responseTo(
  outgoing: ClientRequest,
  request: IncomingMessage,
): Promise<{ incoming: IncomingMessage; upgraded?: Socket }> {
  return new Promise((resolve, reject) => {
    outgoing.once('response', (incoming) => resolve({ incoming }));
    outgoing.once('upgrade', (incoming, upgraded, head) => {
      upgraded.unshift(head);
      request.socket.once('close', () => upgraded.destroy());
      resolve({ incoming, upgraded: upgraded.on('error', () => upgraded.destroy()) });
    });
    outgoing.on('error', (error) => {
      // The server closed an idle connection just as it was used. Clients retry that if they see it themselves.
      if (outgoing.reusedSocket) cutOff(request);
      const isUnverified = Boolean((outgoing.socket as TLSSocket | null)?.authorizationError);
      reject(isUnverified ? new Refused('certificate') : error);
    });
  });
}

async function relayResponse(
  incoming: IncomingMessage,
  response: ServerResponse,
  mask: Mask,
  isBound: boolean,
): Promise<void> {
  const { statusCode = 502, statusMessage = '' } = incoming;
  const hasBody = response.req.method !== 'HEAD' && statusCode !== 204 && statusCode !== 304;
  const encoding = incoming.headers['content-encoding']?.toLowerCase() ?? 'identity';
  const mustDecode =
    isBound && hasBody && encoding !== 'identity' && incoming.headers['content-length'] !== '0';
  const decoder = mustDecode ? DECODERS.get(encoding)?.() : undefined;
  if (mustDecode && !decoder) throw Object.assign(new Error(), { code: 'unknown Content-Encoding' });
  if (!/^(chunked)?$/i.test(incoming.headers['transfer-encoding'] ?? ''))
    throw Object.assign(new Error(), { code: 'unknown Transfer-Encoding' });
  const dropped = ['transfer-encoding', ...(decoder ? ['content-encoding', 'content-length'] : [])];
  const headers = endToEndHeaders(incoming, dropped)
    .flat()
    .map((text) => mask.text(text));
  response.sendDate = false;
  response.writeHead(statusCode, mask.text(statusMessage), headers);
  // A stream of events may send its first one much later.
  if (incoming.headers['content-length'] === undefined) flushHeaders(response);
  await pipeline([incoming, ...(decoder ? [decoder] : []), ...(isBound ? [mask.body()] : []), response]);
}
