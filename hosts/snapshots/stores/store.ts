// The interface of a snapshot store, the keys of its objects, and the time limits that make collection safe.

export interface StoredObject {
  key: string;
  bytes: number;
  /** When the object was written, by the store's own clock. */
  writtenMs: number;
}

/**
 * Durable storage for snapshots. Keys are derived from content, so writing one twice is harmless. A store that cannot
 * be reached fails with `store_unavailable`, and never reports a key as missing.
 */
export interface Store {
  /** A path or an `s3://` address. */
  readonly location: string;
  /** The ids of the encryption keys that the store can read with. New objects are encrypted with the first. */
  readonly encryptionKeyIds: string[];
  /** How many chunks to transfer concurrently, in each direction. */
  readonly transfersAtOnce: number;
  /** Returns undefined if there is no such key. */
  get(key: string): Promise<Uint8Array | undefined>;
  has(key: string): Promise<boolean>;
  /** Returns once the bytes would survive a power cut. A reader never sees part of them. */
  put(key: string, data: Uint8Array): Promise<void>;
  /** As durable as `put`, and the copy counts as written now. Returns false if there is no such key. */
  copy(from: string, to: string): Promise<boolean>;
  /** Deleting a missing key is not an error. */
  delete(key: string): Promise<void>;
  /** Lists every object under `folder`, at any depth and in any order. */
  list(folder: string): AsyncIterable<StoredObject>;
}

/** How long garbage collection leaves an unused object in place, and then how long it keeps the object in the trash. */
export const GRACE_MS = 3_600_000;

/** How long an upload may rely on a chunk that it saw. The rest of the grace period is for recording it on the bus. */
export const TRUST_MS = GRACE_MS / 4;

/** Unused objects wait here before they are deleted. Reports call them "set aside". */
export const TRASH_FOLDER = 'aside';
/** Holds the small files that binding and garbage collection write for their own use. */
export const METADATA_FOLDER = 'upkeep';

export function manifestKey(digest: string): string {
  return `manifests/${digest}.json`;
}

export function chunkKey(digest: string): string {
  return `chunks/${digest.slice(0, 2)}/${digest}.br`;
}

export function trashKey(key: string): string {
  return `${TRASH_FOLDER}/${key}`;
}

/** Parses the key of a manifest or chunk, also one in the trash. Returns undefined for any other key. */
export function parseContentKey(key: string): { digest: string; normalKey: string } | undefined {
  const normalKey = key.startsWith(trashKey('')) ? key.slice(trashKey('').length) : key;
  const digest = /\/([0-9a-f]{64})\.\w+$/.exec(normalKey)?.[1];
  if (!digest || (normalKey !== chunkKey(digest) && normalKey !== manifestKey(digest))) return undefined;
  return { digest, normalKey };
}

/** Reads an object, even from the trash. The third read finds an object that was moved back between the first two. */
export async function getAnywhere(store: Store, key: string): Promise<Uint8Array | undefined> {
  return (await store.get(key)) ?? (await store.get(trashKey(key))) ?? (await store.get(key));
}

/** Uses whichever clock shows more: the monotonic clock stops during a suspend, and the wall clock can be set back. */
export function startStopwatch(): () => number {
  const wallMs = Date.now();
  const monotonicMs = performance.now();
  return () => Math.max(Date.now() - wallMs, performance.now() - monotonicMs);
}
