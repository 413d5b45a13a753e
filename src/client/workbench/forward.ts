// Listens on this machine, and hands each connection to connection.ts.
import { once, setMaxListeners } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import { z } from 'zod';
import { hasCode, messageOf, TorporError, toTorporError } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { Port } from '../../../schemas/values/names.js';
import type { VmContext } from '../calls/vm-context.js';
import { ClosedClientError } from '../tunnel/pool.js';
import { carry } from './connection.js';

/** A VM has 2,048 streams, so this leaves some for commands and files. */
const MAX_CONNECTIONS = 2000;
/** How many free ports of IPv4 are tried, to find one that is also free on IPv6. */
const MAX_PORT_TRIES = 10;

export interface ForwardOptions {
  /** The default is a free one. */
  localPort?: number | undefined;
  /** The default is both 127.0.0.1 and ::1. Whoever can reach it reaches the guest's port. */
  localAddress?: string | undefined;
  /** Of one connection. The others go on. */
  onError?: ((error: TorporError) => void) | undefined;
}

export interface Forward {
  address: string;
  port: number;
  /** Also ends the connections. */
  close(): Promise<void>;
}

/** A new connection wakes the VM. To listen does not. */
export async function forward(
  context: VmContext,
  port: number,
  { localPort = 0, localAddress, onError }: ForwardOptions,
): Promise<Forward> {
  parse(Port, port, 'port');
  parse(Port.or(z.literal(0)), localPort, 'localPort');
  const connections = new Map<Socket, { dropped: AbortController; done: Promise<void> }>();
  // A connection that was closed while its VM slept stays in the map until the next wake, but is not counted.
  let openCount = 0;
  const accept = (socket: Socket): void => {
    socket.on('error', () => socket.destroy());
    if (openCount >= MAX_CONNECTIONS) {
      socket.destroy();
      const message = `${MAX_CONNECTIONS} connections to port ${port} are open, which is the limit. Close some.`;
      return onError?.(new TorporError('queue_full', message));
    }
    openCount++;
    socket.once('close', () => openCount--);
    const dropped = new AbortController();
    const done = serve(context, port, socket, dropped, onError).finally(() => connections.delete(socket));
    connections.set(socket, { dropped, done });
  };
  const servers = await listenOnAll(localPort, localAddress, accept).catch((error: unknown) => {
    throw new TorporError('conflict', `Cannot listen here (${messageOf(error)}). Choose another local port.`);
  });
  const { address, port: bound } = servers[0].address() as AddressInfo;
  for (const server of servers) server.on('error', (error) => onError?.(toTorporError(error)));
  const ends = [context.bus.closed, ...(context.signal ? [context.signal] : [])];
  const stop = (): void => {
    for (const signal of ends) signal.removeEventListener('abort', stop);
    for (const server of servers) server.close();
    for (const [socket, { dropped }] of connections) {
      socket.destroy();
      dropped.abort();
    }
  };
  setMaxListeners(0, ...ends);
  for (const signal of ends) signal.addEventListener('abort', stop);
  const ended = ends.find(({ aborted }) => aborted);
  if (ended) stop();
  ended?.throwIfAborted();
  return {
    address,
    port: bound,
    async close() {
      stop();
      await Promise.all([...connections.values()].map(({ done }) => done));
    },
  };
}

/** Settles once the socket is closed, and the guest has been told. */
async function serve(
  context: VmContext,
  port: number,
  socket: Socket,
  dropped: AbortController,
  onError: ForwardOptions['onError'],
): Promise<void> {
  const closed = new Promise((resolve) => socket.once('close', resolve)).then(() => {
    // After an orderly close, the client's last bytes may still be on their way to the guest.
    if (!socket.readableEnded || !socket.writableFinished) dropped.abort();
  });
  try {
    await carry(context, port, socket, dropped.signal);
    socket.destroySoon();
  } catch (error) {
    if (socket.destroyed) return;
    // A reset tells the client that the answer it was reading is not whole.
    if (socket.bytesWritten > 0 && !socket.writableEnded) socket.resetAndDestroy();
    else socket.destroy();
    if (!(error instanceof ClosedClientError)) onError?.(toTorporError(error));
  }
  await closed;
}

async function listenOnAll(
  port: number,
  address: string | undefined,
  accept: (socket: Socket) => void,
): Promise<[Server, ...Server[]]> {
  if (address !== undefined) return [await listen(port, address, accept)];
  for (let tries = 1; ; tries++) {
    const first = await listen(port, '127.0.0.1', accept);
    try {
      return [first, await listen((first.address() as AddressInfo).port, '::1', accept)];
    } catch (error) {
      // Any other error means that this machine has no IPv6.
      if (!hasCode(error, 'EADDRINUSE')) return [first];
      // With only half of the port, "localhost" could lead to another program.
      first.close();
      if (port !== 0 || tries === MAX_PORT_TRIES) throw error;
    }
  }
}

async function listen(port: number, host: string, accept: (socket: Socket) => void): Promise<Server> {
  const server = createServer({ allowHalfOpen: true, noDelay: true }, accept);
  await once(server.listen({ port, host, backlog: MAX_CONNECTIONS }), 'listening');
  return server;
}
