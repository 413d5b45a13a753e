// The gateway's one port, with or without TLS. It hands each request to the links or to the API, by its host name.
import {
  createServer,
  type IncomingMessage,
  type RequestListener,
  type Server,
  type ServerResponse,
} from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import type { Socket } from 'node:net';
import { readingAllHeaders } from '../http/headers.js';
import { isWebSocket, responseToUpgrade, upgradingOnly } from '../http/upgrade.js';
import type { Config } from './config.js';
import type { Links } from './links/links.js';

const MAX_CONNECTIONS = 10_000;
/** How many requests to links may wait on one connection behind the one in progress. */
const MAX_PIPELINED = 16;
const HEADERS_TIMEOUT_MS = 5000;
/** Longer than the 60 s for which common load balancers keep an idle connection. */
const KEEP_ALIVE_MS = 72_000;

export function makeServer(api: RequestListener, links: Links, tls: Config['tls']): Server {
  const isForLink = (request: IncomingMessage): boolean => links.labelOf(request) !== undefined;
  const options = {
    IncomingMessage: upgradingOnly((request) => isWebSocket(request) && isForLink(request)),
    // Node enforces the headers' time-out only this often. Its default is 30 s.
    connectionsCheckingInterval: 1000,
    keepAliveTimeout: KEEP_ALIVE_MS,
    requestTimeout: 0,
  };
  const server = tls
    ? createTlsServer({ ...options, ...tls, handshakeTimeout: HEADERS_TIMEOUT_MS })
    : createServer(options);
  Object.assign(readingAllHeaders(server), {
    headersTimeout: HEADERS_TIMEOUT_MS,
    maxConnections: MAX_CONNECTIONS,
  });
  server.on('request', (request: IncomingMessage, response: ServerResponse) => {
    if (isForLink(request)) inTurn(response, () => links.serve(request, response));
    else api(request, response);
  });
  server.on('upgrade', (request: IncomingMessage, _socket: unknown, head: Buffer) => {
    const response = responseToUpgrade(request);
    if (response) links.serve(request, response, head);
  });
  return server;
}

const queuedCounts = new WeakMap<Socket, number>();

/** A pipelined request waits for the responses before it. Until then, Node would not tell it of a hang-up. */
function inTurn(response: ServerResponse, serve: () => void): void {
  if (response.socket) return serve();
  const { socket } = response.req;
  const add = (count: number): void => void queuedCounts.set(socket, (queuedCounts.get(socket) ?? 0) + count);
  if (queuedCounts.get(socket) === MAX_PIPELINED) return void socket.destroy();
  add(1);
  response.once('socket', () => {
    add(-1);
    serve();
  });
}
