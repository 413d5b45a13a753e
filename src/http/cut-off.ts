import type { IncomingMessage } from 'node:http';

/** Tells a client that its response is not whole. In HTTP/1.0 only a reset can, as an orderly close ends the body. */
export function cutOff({ socket, httpVersion }: IncomingMessage): void {
  if (httpVersion === '1.0' && !('encrypted' in socket) && !socket.destroyed) socket.resetAndDestroy();
  else socket.destroy();
}
