import { hasCode, messageOf } from '../../../schemas/errors.js';
import type { Bus } from '../../../src/bus/bus.js';
import { chunksOf, DamageError, type Manifest } from '../format/manifest.js';
import { forEachConcurrently } from '../extents/concurrency.js';
import { manifestKey, type Store, trashKey } from '../stores/store.js';
import { fetchChunk, fetchManifest } from '../stores/transfer.js';
import { checkBinding } from './bind.js';
import { DigestSet } from './digest-set.js';
import { type Root, listRoots, type RootRecords } from './roots.js';

interface DamagedRoot extends Pick<Root, 'kind' | 'name'> {
  faults: string[];
}

interface Verification {
  manifests: number;
  chunks: number;
  /** The VMs, snapshots and templates that refer to damaged objects. */
  hurt: DamagedRoot[];
}

/** Reads every byte that a record refers to, and changes nothing. An outage is an error, never damage. */
export async function verifyStore(
  bus: RootRecords & Pick<Bus, 'store'>,
  store: Store,
): Promise<Verification> {
  await checkBinding(bus, store);
  const checker = new SnapshotChecker(store);
  const toCheck = new Set<string>();
  const optional = new Set<string>();
  for await (const root of listRoots(bus)) {
    for (const digest of root.required) toCheck.add(digest);
    for (const digest of root.optional) optional.add(digest);
  }
  for (const digest of optional) {
    const key = manifestKey(digest);
    if (toCheck.has(digest) || (await store.has(key)) || (await store.has(trashKey(key))))
      toCheck.add(digest);
  }
  for (const digest of toCheck) await checker.check(digest);

  // The records are read again, as a snapshot that was deleted during a long check may rightly have been collected.
  const damaged = new Map<string, DamagedRoot>();
  if ([...checker.faults.values()].some((faults) => faults.length > 0)) {
    for await (const root of listRoots(bus)) {
      const { kind, name } = root;
      const digests = [...root.required, ...root.optional];
      const faults = new Set(digests.flatMap((digest) => checker.faults.get(digest) ?? []));
      if (faults.size > 0) damaged.set(`${kind} ${name}`, { kind, name, faults: [...faults] });
      else damaged.delete(`${kind} ${name}`);
    }
  }
  return { manifests: checker.faults.size, chunks: checker.chunks, hurt: [...damaged.values()] };
}

/** Reads each object once, however many snapshots share it. */
class SnapshotChecker {
  /** For each snapshot that was checked, by digest: its faults, if any, including those of its base. */
  readonly faults = new Map<string, string[]>();
  chunks = 0;
  readonly #seenChunks = new DigestSet();
  readonly #chunkFaults = new Map<string, string>();

  constructor(private readonly store: Store) {}

  async check(digest: string): Promise<string[]> {
    const known = this.faults.get(digest);
    if (known) return known;
    const faults = await fetchManifest(digest, this.store).then(
      ({ manifest }) => this.#checkContents(manifest),
      (error: unknown) => {
        if (!hasCode(error, 'snapshot_damaged')) throw error;
        return [`snapshot ${digest}: ${error instanceof DamageError ? error.fault : messageOf(error)}`];
      },
    );
    this.faults.set(digest, faults);
    return faults;
  }

  async #checkContents(manifest: Manifest): Promise<string[]> {
    const chunks = chunksOf(manifest);
    await forEachConcurrently(this.store.transfersAtOnce, chunks, async (chunk) => {
      if (this.#seenChunks.has(chunk.digest)) return;
      this.#seenChunks.add(chunk.digest);
      this.chunks++;
      const fault = await fetchChunk(this.store, chunk);
      if (fault !== undefined) this.#chunkFaults.set(chunk.digest, fault);
    });
    const own = chunks.flatMap(({ digest }) => this.#chunkFaults.get(digest) ?? []);
    return manifest.base === null ? own : [...own, ...(await this.check(manifest.base))];
  }
}
