// Lets a proxy's server take WebSockets, and no other upgrade. After one to HTTP/2, requests would pass unchecked.
import { IncomingMessage, ServerResponse } from 'node:http';

export function isWebSocket({ method, headers }: IncomingMessage): boolean {
  return method === 'GET' && headers.upgrade?.toLowerCase() === 'websocket';
}

/**
 * Makes a class for a server's option `IncomingMessage`. Node reads `upgrade` to choose between its events "upgrade"
 * and "request". Any other offer, such as the one of HTTP/2 that Java's client makes, is then an ordinary request.
 */
export function upgradingOnly(takes: (request: IncomingMessage) => boolean): typeof IncomingMessage {
  const asking = new WeakSet<IncomingMessage>();
  return class extends IncomingMessage {
    get upgrade(): boolean {
      return asking.has(this) && (this.method === 'CONNECT' || takes(this));
    }

    set upgrade(isAsked: boolean | null) {
      if (isAsked) asking.add(this);
    }
  };
}

/**
 * Node gives an upgrade only its bare socket, though its answer may be any response. This closes the connection and
 * gives undefined if an earlier response is still using it.
 */
export function responseToUpgrade(request: IncomingMessage): ServerResponse | undefined {
  const { socket } = request;
  const response = new ServerResponse(request);
  socket.on('error', () => socket.destroy());
  try {
    response.assignSocket(socket);
  } catch {
    return void socket.destroy();
  }
  response.shouldKeepAlive = false;
  response.once('finish', () => socket.destroySoon());
  socket.once('end', () => response.headersSent || socket.destroy());
  for (const event of ['drain', 'timeout']) socket.on(event, () => response.emit(event));
  return response;
}
