import { hasCode, messageOf } from '../../../schemas/errors.js';
import type { StoreReport } from '../../../schemas/records/store.js';
import type { VmState } from '../../../schemas/values/views.js';
import { chunksOf } from '../format/manifest.js';
import { forEachConcurrently } from '../extents/concurrency.js';
import type { Store } from '../stores/store.js';
import { fetchManifest } from '../stores/transfer.js';
import { DigestSet } from './digest-set.js';
import { listRoots, type RootRecords } from './roots.js';

export interface Marks {
  /** The digests of the manifests and chunks that are in use. */
  live: DigestSet;
  vms: StoreReport['vms'];
  /** If set, says why `live` may be incomplete. No manifest or chunk may then be deleted. */
  obstacle: string | null;
}

/** The mark phase of garbage collection: finds every object that is in use. `assertMayContinue` throws to stop it. */
export async function mark(
  bus: RootRecords,
  store: Store,
  graceMs: number,
  assertMayContinue: () => Promise<void>,
): Promise<Marks> {
  const live = new DigestSet();
  /** For each snapshot that a record refers to, whether it must be in the store. */
  const roots = new Map<string, boolean>();
  const states = new Map<string, VmState>();
  let obstacle: string | null = null;
  try {
    let isEmpty = true;
    for await (const root of listRoots(bus, Date.now() - graceMs)) {
      await assertMayContinue();
      isEmpty = false;
      if (root.state) states.set(root.name, root.state);
      for (const digest of root.required) roots.set(digest, true);
      for (const digest of root.optional) if (!roots.has(digest)) roots.set(digest, false);
    }
    // Each host records its default template, so a bus without one has lost its records.
    if (isEmpty)
      obstacle = 'The bus has no record of any template, snapshot or VM. Start a host, or restore the bus.';
  } catch (error) {
    if (!hasCode(error, 'internal', 'incompatible')) throw error;
    obstacle = `A record on the bus cannot be read. ${messageOf(error)}`;
  }

  const visit = async ([digest, isRequired]: [string, boolean]): Promise<void> => {
    await assertMayContinue();
    live.add(digest);
    try {
      const { manifest } = await fetchManifest(digest, store);
      for (const chunk of chunksOf(manifest)) live.add(chunk.digest);
      if (manifest.base !== null && !roots.has(manifest.base)) await visit([manifest.base, isRequired]);
    } catch (error) {
      if (!hasCode(error, 'snapshot_damaged', 'incompatible')) throw error;
      if (isRequired || hasCode(error, 'incompatible')) obstacle ??= messageOf(error);
    }
  };
  await forEachConcurrently(store.transfersAtOnce, roots, visit);

  const vms = { starting: 0, running: 0, hibernating: 0, hibernated: 0, failed: 0, deleted: 0 };
  for (const state of states.values()) vms[state]++;
  return { live, vms, obstacle };
}
