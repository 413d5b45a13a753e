// Reads and writes `store.json`, which holds a store's id and the id of its encryption key.
import { TorporError } from '../../../schemas/errors.js';
import { parseStored } from '../../../schemas/parsing/parse.js';
import { StoreIdentity } from '../../../schemas/records/store.js';
import type { Store } from './store.js';

export const IDENTITY_KEY = 'store.json';

export async function readIdentity(store: Store, key = IDENTITY_KEY): Promise<StoreIdentity | undefined> {
  const bytes = await store.get(key);
  return bytes && parseStored(StoreIdentity, bytes, `file ${key} in ${store.location}`);
}

export function writeIdentity(store: Store, identity: StoreIdentity, key = IDENTITY_KEY): Promise<void> {
  return store.put(key, Buffer.from(`${JSON.stringify(identity)}\n`));
}

export function assertHasKey({ location, encryptionKeyIds }: Store, { keyCheck }: StoreIdentity): void {
  if (keyCheck === undefined || encryptionKeyIds.includes(keyCheck)) return;
  const remedy =
    encryptionKeyIds.length === 0
      ? 'Name its key file with --store-key.'
      : `The file of --store-key has only ${encryptionKeyIds.join(', ')}. Use the store's key file; a new key goes beside the old.`;
  const message = `The snapshot store ${location} is encrypted with the key ${keyCheck}. ${remedy}`;
  throw new TorporError('forbidden', message);
}
