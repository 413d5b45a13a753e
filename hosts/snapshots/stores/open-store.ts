import { resolve } from 'node:path';
import { hasCode } from '../../../schemas/errors.js';
import { DirectoryStore } from './directory-store.js';
import { withEncryption } from './encryption.js';
import { assertHasKey, readIdentity } from './identity.js';
import { readKeys } from './keys.js';
import { parseS3 } from './location.js';
import type { Store } from './store.js';

interface StoreOptions {
  /** A folder, or `s3://BUCKET[/PREFIX]`. */
  location: string;
  keyFile?: string | undefined;
  /** Fail if the folder is not a store yet. A bucket is never created in any case. */
  mustExist?: boolean | undefined;
}

/** Opens a store and checks its key. An unreachable bucket still opens, and `bindStore` checks its key later. */
export async function openStore({ location, keyFile, mustExist }: StoreOptions): Promise<Store> {
  const keys = keyFile === undefined ? [] : await readKeys(keyFile);
  const address = parseS3(location);
  const unencrypted = address
    ? new (await import('./s3-store.js')).S3Store(address)
    : await DirectoryStore.open(resolve(location), { mustExist });
  const store = withEncryption(unencrypted, keys);
  const identity = await readIdentity(store).catch((error: unknown) => {
    if (!hasCode(error, 'store_unavailable')) throw error;
  });
  if (identity) assertHasKey(store, identity);
  return store;
}
