import { once, setMaxListeners } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import pLimit from 'p-limit';
import { z } from 'zod';
import { messageOf, TorporError, toTorporError } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { CONNECT } from '../../../schemas/guest/tools.js';
import { writeTo } from '../calls/live-exec.js';
import type { VmContext } from '../calls/vm-context.js';
import { runTool } from './tools.js';

/** Each is one of the 32 commands that a VM runs at once. Others wait, and beyond the second limit are refused. */
const [OPEN_CONNECTIONS, WAITING_CONNECTIONS] = [24, 256];
const Port = z.int().min(1).max(65_535);

export interface ForwardOptions {
  /** The default is a free one. */
  localPort?: number | undefined;
  /** The default is loopback. Whoever can reach it reaches the guest's port. */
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

/** Each connection wakes the VM and keeps it awake. To listen does neither. */
export async function forward(
  context: VmContext,
  port: number,
  { localPort = 0, localAddress = '127.0.0.1', onError }: ForwardOptions,
): Promise<Forward> {
  const command = [CONNECT, String(parse(Port, port, 'port'))];
  const [inTurn, sockets, carried] = [pLimit(OPEN_CONNECTIONS), new Set<Socket>(), new Set<Promise<void>>()];
  const carry = async (socket: Socket, signal: AbortSignal): Promise<void> => {
    try {
      signal.throwIfAborted();
      // A client that has sent all it has may still be waiting for the answer.
      const stdin = socket.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>;
      await runTool(context, command, { signal }, { stdin, onStdout: (data) => writeTo(socket, data) });
      socket.destroySoon();
    } catch (error) {
      if (!socket.destroyed) onError?.(toTorporError(error));
      socket.destroy();
    }
  };
  const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
    const closed = new AbortController();
    sockets.add(socket);
    socket
      .on('error', () => socket.destroy())
      .on('close', () => {
        sockets.delete(socket);
        closed.abort();
      });
    const done = inTurn(carry, socket, closed.signal).finally(() => carried.delete(done));
    carried.add(done);
  });
  server.maxConnections = OPEN_CONNECTIONS + WAITING_CONNECTIONS;
  await once(
    server.listen(parse(Port.or(z.literal(0)), localPort, 'localPort'), localAddress),
    'listening',
  ).catch((error: unknown) => {
    throw new TorporError('conflict', `Cannot listen here (${messageOf(error)}). Choose another local port.`);
  });
  server.on('error', (error) => onError?.(toTorporError(error)));
  const ends = [context.bus.closed, ...(context.signal ? [context.signal] : [])];
  const stop = (): void => {
    for (const signal of ends) signal.removeEventListener('abort', stop);
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  setMaxListeners(0, ...ends);
  for (const signal of ends) signal.addEventListener('abort', stop);
  const ended = ends.find(({ aborted }) => aborted);
  if (ended) stop();
  ended?.throwIfAborted();
  const { address, port: bound } = server.address() as AddressInfo;
  return {
    address,
    port: bound,
    async close() {
      stop();
      await Promise.all(carried);
    },
  };
}
