import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** Stands between one host and the servers of the bus. A partition is silent: bytes wait, and nothing is closed. */
export class Proxy {
  #servers = [];
  #sockets = new Set();
  #isCut = false;

  /** Gives the address to use instead. */
  async listen(ports) {
    this.#servers = ports.map((port) =>
      createServer((near) => this.#join(near, connect(port, '127.0.0.1'))).listen(0, '127.0.0.1'),
    );
    await Promise.all(this.#servers.map((server) => once(server, 'listening')));
    return this.#servers.map((server) => `nats://127.0.0.1:${server.address().port}`).join();
  }

  cut(isCut) {
    this.#isCut = isCut;
    for (const socket of this.#sockets) socket[isCut ? 'pause' : 'resume']();
  }

  close() {
    for (const server of this.#servers) server.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  #join(near, far) {
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      this.#sockets.add(from.setNoDelay());
      from.on('data', (data) => to.write(data)).on('error', () => from.destroy());
      from.on('close', () => this.#sockets.delete(from) && to.end());
      if (this.#isCut) from.pause();
    }
  }
}
