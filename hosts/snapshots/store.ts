/** Where snapshots last. A key names its content, so writing one twice is harmless. */
export interface Store {
  /** Undefined if there is no such key. */
  get(key: string): Promise<Uint8Array | undefined>;
  /** Returns once the bytes would survive a power cut. A reader never sees part of them. */
  put(key: string, data: Uint8Array): Promise<void>;
  /** Marks a key as in use from now, so that no collection takes it. False if there is no such key. */
  pin(key: string): Promise<boolean>;
}

export function manifestKey(digest: string): string {
  return `manifests/${digest}.json`;
}

export function chunkKey(digest: string): string {
  return `chunks/${digest.slice(0, 2)}/${digest}.br`;
}
