// /healthz, /readyz and /metrics.
import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout } from 'node:timers/promises';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import { Metrics, type Subject } from './metrics.js';

/** A scrape then has the fleet's figures as they last were. */
const BUS_WAIT_MS = 2000;

export class Monitor {
  readonly metrics = new Metrics();
  subject: Subject | undefined;
  readonly #server: Server = createServer({ requestTimeout: 10_000 }, (request, response) => {
    void this.#answer(request.url?.split('?')[0]).then(([status, body, type = 'text/plain']) =>
      response.writeHead(status, { 'Content-Type': type }).end(body),
    );
  });

  /** `address` is `PORT`, which is on loopback, or `HOST:PORT`. */
  static async listen(address: string): Promise<Monitor> {
    const [, host = '127.0.0.1', port] = /^(?:\[?(.*?)\]?:)?(\d{1,5})$/.exec(address.trim()) ?? [];
    const monitor = new Monitor();
    try {
      if (port === undefined) throw new Error('it is no address');
      monitor.#server.maxConnections = 64;
      await once(monitor.#server.listen(Number(port), host || undefined), 'listening');
    } catch (error) {
      throw new TorporError(
        'invalid_request',
        `Cannot listen on ${address} (${messageOf(error)}). Give --listen a free port, as in 127.0.0.1:9464.`,
      );
    }
    return monitor;
  }

  get port(): number {
    return (this.#server.address() as AddressInfo).port;
  }

  close(): void {
    this.#server.close().closeAllConnections();
  }

  async #answer(path: string | undefined): Promise<[status: number, body: string, type?: string]> {
    const { subject, metrics } = this;
    if (path === '/healthz') return [200, 'ok\n'];
    if (path === '/readyz')
      return subject?.member.term?.isServing
        ? [200, 'ok\n']
        : [503, 'starting, draining or without a lease\n'];
    if (path !== '/metrics') return [404, 'There are /healthz, /readyz and /metrics.\n'];
    if (subject)
      await Promise.race([
        metrics.measure(subject).catch(() => undefined),
        setTimeout(BUS_WAIT_MS, undefined, { ref: false }),
      ]);
    return [200, await metrics.registry.metrics(), metrics.registry.contentType];
  }
}
