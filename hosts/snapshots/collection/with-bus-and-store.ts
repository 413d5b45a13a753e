import { join } from 'node:path';
import { torporHome } from '../../../src/bus/connection/address.js';
import { Bus } from '../../../src/bus/bus.js';
import { requireBusVersion } from '../../../src/bus/streams/version.js';
import { openStore } from '../stores/open-store.js';
import type { Store } from '../stores/store.js';

interface BusAndStoreOptions {
  url: string;
  /** The store's location. It defaults to the one that the last host to start recorded on the bus. */
  location?: string | undefined;
  keyFile?: string | undefined;
}

/** Connects to a bus and opens its store for one job, such as garbage collection or verification. */
export async function withBusAndStore<T>(
  { url, location, keyFile }: BusAndStoreOptions,
  use: (bus: Bus, store: Store) => Promise<T>,
): Promise<T> {
  const bus = await Bus.connect({ url, name: 'torpor upkeep' });
  try {
    // Records of another version could name snapshots in ways that this release would not see.
    await requireBusVersion(bus);
    location ??= (await bus.store.binding.get())?.value.location ?? join(torporHome(), 'store');
    return await use(bus, await openStore({ location, keyFile, mustExist: true }));
  } finally {
    await bus.close();
  }
}
