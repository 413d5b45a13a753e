export interface StoredObject {
  key: string;
  bytes: number;
  /** On the store's own clock. */
  writtenMs: number;
}

/**
 * Where snapshots last. A key names its content, so writing one twice is harmless. A store that cannot be reached
 * fails with `store_unavailable`, and never calls a key missing.
 */
export interface Store {
  /** A path or an `s3://` address. */
  readonly location: string;
  /** Of the encryption keys that it reads with. The first one writes. */
  readonly keyIds: string[];
  /** How many chunks are worth having under way, in each direction. */
  readonly transfersAtOnce: number;
  /** Undefined if there is no such key. */
  get(key: string): Promise<Uint8Array | undefined>;
  has(key: string): Promise<boolean>;
  /** Returns once the bytes would survive a power cut. A reader never sees part of them. */
  put(key: string, data: Uint8Array): Promise<void>;
  /** As lasting as `put`, and the copy counts as written now. False if there is no such key. */
  copy(from: string, to: string): Promise<boolean>;
  /** A missing key is no error. */
  delete(key: string): Promise<void>;
  /** All that is under `folder`, at any depth and in any order. */
  list(folder: string): AsyncIterable<StoredObject>;
}

/** How long a collection leaves an unused object in place, and then how long it keeps it aside. */
export const GRACE_MS = 3_600_000;

/** For how long an uploader may rely on having seen a chunk. The rest of the grace is for naming it on the bus. */
export const TRUST_MS = GRACE_MS / 4;

export const ASIDE = 'aside';

export function manifestKey(digest: string): string {
  return `manifests/${digest}.json`;
}

export function chunkKey(digest: string): string {
  return `chunks/${digest.slice(0, 2)}/${digest}.br`;
}

export function asideKey(key: string): string {
  return `${ASIDE}/${key}`;
}

/** The digest and the usual key of a manifest or chunk, set aside or not. Undefined for anything else. */
export function contentOf(key: string): { digest: string; home: string } | undefined {
  const home = key.startsWith(`${ASIDE}/`) ? key.slice(ASIDE.length + 1) : key;
  const digest = /\/([0-9a-f]{64})\.\w+$/.exec(home)?.[1];
  return digest && (home === chunkKey(digest) || home === manifestKey(digest)) ? { digest, home } : undefined;
}

/** Also finds what a collection has set aside. The third look finds what it put back between the first two. */
export async function getAnywhere(store: Store, key: string): Promise<Uint8Array | undefined> {
  return (await store.get(key)) ?? (await store.get(asideKey(key))) ?? (await store.get(key));
}
