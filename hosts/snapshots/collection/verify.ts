import { hasCode, messageOf } from '../../../schemas/errors.js';
import type { Bus } from '../../../src/bus/bus.js';
import { atOnce } from '../at-once.js';
import { chunksOf, DamageError, type Manifest } from '../format/manifest.js';
import { asideKey, manifestKey, type Store } from '../stores/store.js';
import { fetchChunk, fetchManifest } from '../stores/transfer.js';
import { checkBinding } from './bind.js';
import { DigestSet } from './digest-set.js';
import { type Holder, holders } from './roots.js';

interface Hurt extends Pick<Holder, 'kind' | 'name'> {
  faults: string[];
}

interface Verification {
  manifests: number;
  chunks: number;
  hurt: Hurt[];
}

/** Reads every byte that a record refers to, and changes nothing. An outage is an error, never damage. */
export async function verifyStore(bus: Bus, store: Store): Promise<Verification> {
  await checkBinding(bus, store);
  const checker = new Checker(store);
  const [needed, wanted] = [new Set<string>(), new Set<string>()];
  for await (const { needs, wants } of holders(bus)) {
    for (const digest of needs) needed.add(digest);
    for (const digest of wants) wanted.add(digest);
  }
  for (const digest of wanted) {
    const key = manifestKey(digest);
    if (needed.has(digest) || (await store.has(key)) || (await store.has(asideKey(key)))) needed.add(digest);
  }
  for (const digest of needed) await checker.check(digest);

  // The records are read again, as what was let go during a long check may rightly have been collected.
  const hurt = new Map<string, Hurt>();
  if (checker.faults.size > 0) {
    for await (const { kind, name, needs, wants } of holders(bus)) {
      const faults = new Set([...needs, ...wants].flatMap((digest) => checker.faults.get(digest) ?? []));
      if (faults.size > 0) hurt.set(`${kind} ${name}`, { kind, name, faults: [...faults] });
      else hurt.delete(`${kind} ${name}`);
    }
  }
  return { manifests: checker.manifests.size, chunks: checker.chunks, hurt: [...hurt.values()] };
}

/** Reads each object once, however many snapshots share it. */
class Checker {
  /** By snapshot, with those of its base. */
  readonly faults = new Map<string, string[]>();
  readonly manifests = new Set<string>();
  chunks = 0;
  readonly #seenChunks = new DigestSet();
  readonly #chunkFaults = new Map<string, string>();

  constructor(private readonly store: Store) {}

  async check(digest: string): Promise<string[]> {
    if (!this.manifests.has(digest)) {
      this.manifests.add(digest);
      const faults = await fetchManifest(digest, this.store).then(
        ({ manifest }) => this.#checkContents(manifest),
        (error: unknown) => {
          if (!hasCode(error, 'snapshot_damaged')) throw error;
          return [`snapshot ${digest}: ${error instanceof DamageError ? error.fault : messageOf(error)}`];
        },
      );
      if (faults.length > 0) this.faults.set(digest, faults);
    }
    return this.faults.get(digest) ?? [];
  }

  async #checkContents(manifest: Manifest): Promise<string[]> {
    const chunks = chunksOf(manifest);
    await atOnce(this.store.transfersAtOnce, chunks, async (chunk) => {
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
