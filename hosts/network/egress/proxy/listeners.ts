// The proxy's sockets on the guest's side.
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer, type Server, type Socket } from 'node:net';
import { GATEWAY } from '../../addresses.js';
import { serveConnection } from './connection.js';
import { answerQuery } from './dns.js';
import type { ProxyDeps } from './upstreams.js';

const DNS_PORT = 53;

export class Listeners {
  /** How many connections of the guest are open. The firewall limits that number. */
  connections = 0;
  readonly #servers = new Map<number, Server>();
  readonly #dns = createSocket('udp4');
  readonly #dnsBound = once(this.#dns, 'listening');

  constructor(private readonly deps: ProxyDeps) {
    this.#dns.bind(DNS_PORT, GATEWAY.address).on('message', (query, { address, port }) => {
      // A client whose answer cannot be sent asks again.
      void answerQuery(deps, query).then((answer) => {
        if (answer && port !== 0) this.#dns.send(answer, port, address, () => undefined);
      });
    });
  }

  /** Stops listening on every other port, and leaves its connections open. */
  async listenOn(ports: number[]): Promise<void> {
    for (const [port, server] of this.#servers) {
      if (ports.includes(port)) continue;
      server.close();
      this.#servers.delete(port);
    }
    const added = ports
      .filter((port) => !this.#servers.has(port))
      .map((port) => {
        const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => this.#accept(socket));
        this.#servers.set(port, server);
        // A later error is a connection that could not be accepted, for lack of descriptors.
        server.on('error', () => undefined);
        return once(server.listen(port, GATEWAY.address), 'listening');
      });
    await Promise.all([this.#dnsBound, ...added]);
  }

  #accept(socket: Socket): void {
    this.connections++;
    socket.on('error', () => socket.destroy()).once('close', () => this.connections--);
    // The firewall gives each connection the address that the guest connected to as its source.
    const { remoteAddress: address, localPort: port } = socket;
    if (address === undefined || port === undefined) return void socket.destroy();
    serveConnection(this.deps, socket, { address, port }).catch(() => socket.destroy());
  }
}
