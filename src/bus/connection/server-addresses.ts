import { lookup } from 'node:dns/promises';
import { isIPv4 } from 'node:net';
import type { Connection } from './connection.js';

const LOOKUP_EVERY_MS = 30_000;

interface ServerAddress {
  /** Undefined if the server's name has never resolved. */
  address: string | undefined;
  port: number;
}

/** The IPv4 address and port of each server that the URL names or that the cluster has announced. */
export class ServerAddresses {
  readonly #names = new Map<string, { addresses: string[]; dueMs: number }>();

  constructor(private readonly bus: Connection) {}

  async list(): Promise<ServerAddress[]> {
    const servers = new Set([...this.bus.servers, ...(this.bus.nc.info?.connect_urls ?? [])]);
    const found = await Promise.all(
      [...servers].sort().map(async (server) => {
        const [, host = '', port] = /^(.*):(\d+)$/.exec(server) ?? [];
        const addresses = isIPv4(host) ? [host] : await this.#resolve(host);
        const known = addresses.length > 0 ? addresses : [undefined];
        return known.map((address) => ({ address, port: Number(port) }));
      }),
    );
    return found.flat();
  }

  /** Asks DNS, and waits only for a name's first lookup. A name that stops resolving keeps the addresses that it had. */
  async #resolve(name: string): Promise<string[]> {
    const known = this.#names.get(name);
    const renew = async (): Promise<string[]> => {
      const addresses = await lookup(name, { family: 4, all: true }).then(
        (answers) => answers.map(({ address }) => address).sort(),
        () => known?.addresses ?? [],
      );
      this.#names.set(name, { addresses, dueMs: performance.now() + LOOKUP_EVERY_MS });
      return addresses;
    };
    if (!known) return renew();
    if (performance.now() > known.dueMs) {
      // No second lookup starts while this one runs.
      known.dueMs = Infinity;
      void renew();
    }
    return known.addresses;
  }
}
