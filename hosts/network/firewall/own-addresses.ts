import { readFile } from 'node:fs/promises';

/** Lists every IPv4 range that the kernel delivers to this host. Node's own list leaves out idle interfaces. */
export async function readOwnAddresses(): Promise<string[]> {
  const own = new Set<string>();
  let address = '';
  for (const line of (await readFile('/proc/self/net/fib_trie', 'latin1')).split('\n')) {
    address = /\|-- ([\d.]+)/.exec(line)?.[1] ?? address;
    const bits = /\/(\d+) \w+ LOCAL/.exec(line)?.[1];
    // A route that takes everything belongs to a transparent proxy, and names no address of the host.
    if (bits !== undefined && bits !== '0') own.add(`${address}/${bits}`);
  }
  return [...own];
}
