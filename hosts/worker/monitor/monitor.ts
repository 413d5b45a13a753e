// The host's HTTP server for /healthz, /readyz and /metrics.
import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import pTimeout from 'p-timeout';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import { Metrics, type MetricSources } from './metrics.js';

/** If the bus takes longer than this, a scrape gets the fleet's previous figures. */
const BUS_WAIT_MS = 2000;

export class Monitor {
  readonly metrics = new Metrics();
  /** Set once the host has begun to join its fleet. */
  sources: MetricSources | undefined;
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
    const { sources, metrics } = this;
    if (path === '/healthz') return [200, 'ok\n'];
    if (path === '/readyz')
      return sources?.host.isServing ? [200, 'ok\n'] : [503, 'starting, draining or without a lease\n'];
    if (path !== '/metrics') return [404, 'There are /healthz, /readyz and /metrics.\n'];
    if (sources)
      await pTimeout(metrics.measure(sources), { milliseconds: BUS_WAIT_MS }).catch(() => undefined);
    return [200, await metrics.registry.metrics(), metrics.registry.contentType];
  }
}
