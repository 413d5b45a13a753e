import { hasCode, messageOf } from '../../../schemas/errors.js';
import type { StoreReport } from '../../../schemas/records/store.js';
import type { VmState } from '../../../schemas/values/views.js';
import type { Bus } from '../../../src/bus/bus.js';
import { atOnce } from '../at-once.js';
import { chunksOf } from '../format/manifest.js';
import type { Store } from '../stores/store.js';
import { fetchManifest } from '../stores/transfer.js';
import { DigestSet } from './digest-set.js';
import { holders } from './roots.js';

export interface Marks {
  /** Manifests and chunks. */
  live: DigestSet;
  vms: StoreReport['vms'];
  /** Why `live` may lack something. */
  obstacle: string | null;
}

/** Finds all that is in use. `proceed` is called often, and throws to stop it. */
export async function mark(
  bus: Bus,
  store: Store,
  graceMs: number,
  proceed: () => Promise<void>,
): Promise<Marks> {
  const live = new DigestSet();
  const roots = new Map<string, { isNeeded: boolean }>();
  const states = new Map<string, VmState>();
  let obstacle: string | null = null;
  try {
    let isEmpty = true;
    for await (const { name, state, needs, wants } of holders(bus, Date.now() - graceMs)) {
      await proceed();
      isEmpty = false;
      if (state) states.set(name, state);
      for (const digest of needs) roots.set(digest, { isNeeded: true });
      for (const digest of wants) if (!roots.has(digest)) roots.set(digest, { isNeeded: false });
    }
    // Each host records its default template, so a bus without one has lost its records.
    if (isEmpty)
      obstacle = 'The bus has no record of any template, snapshot or VM. Start a host, or restore the bus.';
  } catch (error) {
    if (!hasCode(error, 'internal', 'incompatible')) throw error;
    obstacle = `A record on the bus cannot be read. ${messageOf(error)}`;
  }

  const visit = async (digest: string, isNeeded: boolean): Promise<void> => {
    await proceed();
    live.add(digest);
    try {
      const { manifest } = await fetchManifest(digest, store);
      for (const chunk of chunksOf(manifest)) live.add(chunk.digest);
      if (manifest.base !== null && !roots.has(manifest.base)) await visit(manifest.base, isNeeded);
    } catch (error) {
      if (!hasCode(error, 'snapshot_damaged', 'incompatible')) throw error;
      if (isNeeded || hasCode(error, 'incompatible')) obstacle ??= messageOf(error);
    }
  };
  await atOnce(store.transfersAtOnce, roots, ([digest, { isNeeded }]) => visit(digest, isNeeded));

  const vms = { starting: 0, running: 0, hibernating: 0, hibernated: 0, failed: 0, deleted: 0 };
  for (const state of states.values()) vms[state]++;
  return { live, vms, obstacle };
}
