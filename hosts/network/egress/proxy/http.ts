// Serves a guest's plain or decrypted HTTP connection. Every request is checked by itself, as each can name another host.
import {
  Agent as HttpAgent,
  createServer,
  type IncomingMessage,
  type ServerResponse,
  STATUS_CODES,
} from 'node:http';
import { Agent as HttpsAgent } from 'node:https';
import type { Socket } from 'node:net';
import { cutOff } from '../../../../src/http/cut-off.js';
import { readingAllHeaders } from '../../../../src/http/headers.js';
import { isWebSocket, responseToUpgrade, upgradingOnly } from '../../../../src/http/upgrade.js';
import { forward } from './forward.js';
import { hostNameOf, type Target } from './policy.js';
import { Refused } from './refusals.js';
import type { ProxyDeps } from './upstreams.js';

export const IDLE_MS = 30_000;
const MAX_HEADER_BYTES = 64 * 1024;
/** How many requests a client may send on one connection without waiting for their responses. */
const MAX_PIPELINED = 16;

const GuestRequest = upgradingOnly(isWebSocket);

/** `connection.name` is the TLS name of a decrypted connection. The first request must come within `greetingMs`. */
export function serveHttp(deps: ProxyDeps, guest: Socket, connection: Target, greetingMs: number): void {
  const { policy, refusals } = deps;
  const isDecrypted = connection.name !== undefined;
  const agent = new (isDecrypted ? HttpsAgent : HttpAgent)({
    keepAlive: true,
    maxSockets: 1,
  });
  let isGreeted = isDecrypted;
  let pending = 0;
  let lastName: string | undefined;
  let turn = Promise.resolve();

  const drop = (): void => {
    if (!isGreeted) refusals.report({ reason: 'unnamed', protocol: 'tcp', ...connection });
    isGreeted = true;
    guest.destroy();
  };
  const deadline = setTimeout(drop, greetingMs);

  const answer = async (request: IncomingMessage, response: ServerResponse): Promise<void> => {
    const host = request.headers.host?.replace(/:\d*$/, '');
    const target = { ...connection, name: hostNameOf(host) };
    try {
      const path = checkedPath(request, target, connection.name);
      const secrets = isDecrypted ? policy.secretsFor(target) : [];
      // The secret is gone. The client's next connection is not decrypted.
      if (isDecrypted && secrets.length === 0) return void guest.destroy();
      const addresses = await policy.route(target, { isBound: isDecrypted });
      if (guest.destroyed) return;
      // A guest's connection has one connection to the outside at a time.
      if (target.name !== lastName) agent.destroy();
      lastName = target.name;
      await forward(deps, { request, response, path, agent }, { target, addresses, secrets });
    } catch (error) {
      if (error instanceof Refused)
        refusals.report({ reason: error.reason, protocol: 'http', ...target, name: target.name && host });
      respondWithError(response, error);
    }
  };

  const take = (request: IncomingMessage, response: ServerResponse): void => {
    isGreeted = true;
    clearTimeout(deadline);
    if (++pending > MAX_PIPELINED) return drop();
    turn = turn
      .then(() => answer(request, response))
      .catch(drop)
      .finally(() => pending--);
  };

  const takeSocket = (request: IncomingMessage, _socket: unknown, head: Buffer): void => {
    // An earlier response is still using the socket.
    if (pending > 0) return drop();
    guest.unshift(head);
    const response = responseToUpgrade(request);
    if (response) take(request, response);
  };

  guest.on('error', () => guest.destroy());
  guest.once('close', () => {
    clearTimeout(deadline);
    agent.destroy();
  });
  const options = { maxHeaderSize: MAX_HEADER_BYTES, keepAliveTimeout: IDLE_MS, requireHostHeader: false };
  readingAllHeaders(createServer({ ...options, IncomingMessage: GuestRequest }, take))
    .on('upgrade', takeSocket)
    .on('connect', takeSocket)
    .on('clientError', drop)
    .emit('connection', guest);
  guest.resume();
}

/** Returns the path to ask for. A server would take the host from an absolute target, and echoes a TRACE. */
function checkedPath(request: IncomingMessage, { name }: Target, tlsName: string | undefined): string {
  const { method, url = '', headersDistinct } = request;
  const [, authority, rest = url] = /^https?:\/\/([^/?#]*)(.*)$/i.exec(url) ?? [];
  const path = authority === undefined || rest.startsWith('/') ? rest : `/${rest}`;
  const isSound =
    (headersDistinct.host?.length ?? 0) <= 1 &&
    (tlsName === undefined || name === tlsName) &&
    (authority === undefined || hostNameOf(authority.replace(/:\d*$/, '')) === name) &&
    (path.startsWith('/') || path === '*') &&
    method !== 'CONNECT' &&
    method !== 'TRACE';
  if (!isSound) throw new Refused('request');
  return path;
}

/** Only an error's code is shown, as its message may quote a header. */
function respondWithError(response: ServerResponse, error: unknown): void {
  if (response.headersSent) return cutOff(response.req);
  const { code = 'no answer' } = error as NodeJS.ErrnoException;
  const isRefused = error instanceof Refused;
  const text = isRefused
    ? `Torpor refused this request. ${error.message}\n`
    : `Torpor got no usable response from the server (${code}).\n`;
  const status = isRefused && error.reason !== 'certificate' ? 403 : 502;
  response
    .writeHead(status, STATUS_CODES[status], {
      'Content-Type': 'text/plain',
      'Content-Length': Buffer.byteLength(text),
      Connection: 'close',
    })
    .end(text);
}
