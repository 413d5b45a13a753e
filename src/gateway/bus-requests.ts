// Serves the requests that reach a gateway on the bus, not over HTTP: webhook replays and outbound resends.
import pTimeout from 'p-timeout';
import { TorporError } from '../../schemas/errors.js';
import type { GatewayRecords, StopServing } from '../client/gateway-records.js';
import type { Config } from './config.js';
import { resend } from './outbound/letters.js';
import type { DispatchDeps } from './webhooks/dispatch.js';
import { replay } from './webhooks/replays.js';

interface BusRequestDeps extends DispatchDeps {
  records: GatewayRecords;
  config: Config;
  closing: AbortSignal;
}

export class BusRequests {
  readonly #served = new Map<string, StopServing>();

  constructor(private readonly deps: BusRequestDeps) {}

  /** Serves the names that the configuration has now. Each request looks its name up, so it gets the newest settings. */
  async update(): Promise<void> {
    const { deps } = this;
    const { records, config } = deps;
    const wanted = new Map<string, () => StopServing>();
    for (const { name } of config.webhooks)
      wanted.set(`webhook ${name}`, () =>
        records.serveReplays(name, ({ entry }, by) => replay(deps, named(config.webhooks, name), entry, by)),
      );
    for (const { name } of config.outbound)
      wanted.set(`outbound ${name}`, () =>
        records.serveResends(name, (request) => resend(deps, named(config.outbound, name), request)),
      );
    for (const [key, stop] of this.#served) {
      if (wanted.has(key)) continue;
      this.#served.delete(key);
      void stop();
    }
    for (const [key, serve] of wanted) if (!this.#served.has(key)) this.#served.set(key, serve());
    await records.flush();
  }

  /** Takes no more requests, and gives those in progress `graceMs` to be answered. */
  async close(graceMs: number): Promise<void> {
    const stopped = [...this.#served.values()].map((stop) => stop());
    await pTimeout(Promise.all(stopped), { milliseconds: graceMs, message: false });
  }
}

function named<T extends { name: string }>(all: T[], name: string): T {
  const found = all.find((each) => each.name === name);
  if (!found) throw new TorporError('no_host', `A reload has just removed ${name} from the gateway.`);
  return found;
}
