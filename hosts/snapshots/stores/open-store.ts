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
  /** A folder that is not a store yet is an error. A bucket is never made in any case. */
  mustExist?: boolean | undefined;
}

/** A bucket that is away opens all the same. Its key is then checked when it is bound. */
export async function openStore({ location, keyFile, mustExist }: StoreOptions): Promise<Store> {
  const keys = keyFile === undefined ? [] : await readKeys(keyFile);
  const place = parseS3(location);
  const plain = place
    ? new (await import('./s3-store.js')).S3Store(place)
    : await DirectoryStore.open(resolve(location), { mustExist });
  const store = withEncryption(plain, keys);
  const identity = await readIdentity(store).catch((error: unknown) => {
    if (!hasCode(error, 'store_unavailable')) throw error;
  });
  if (identity) assertHasKey(store, identity);
  return store;
}
