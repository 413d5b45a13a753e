import { TorporError } from '../../../schemas/errors.js';
import { decrypt, encrypt, keyIdOf } from '../format/envelope.js';
import type { StoreKey } from './keys.js';
import { contentOf, type Store } from './store.js';

/**
 * Encrypts manifests and chunks, if there is a key. It is needed without one too, so that an encrypted object is
 * never taken for a damaged one and written over.
 */
export function withEncryption(store: Store, keys: StoreKey[]): Store {
  return {
    location: store.location,
    keyIds: keys.map(({ id }) => id),
    transfersAtOnce: store.transfersAtOnce,
    has: (key) => store.has(key),
    copy: (from, to) => store.copy(from, to),
    delete: (key) => store.delete(key),
    list: (folder) => store.list(folder),

    async put(key, data) {
      const [name, writer] = [contentOf(key)?.home, keys[0]];
      await store.put(key, name && writer ? await encrypt(writer, name, data) : data);
    },

    // What is plain or damaged is passed on as it is. The reader checks it against its digest.
    async get(key) {
      const [name, stored] = [contentOf(key)?.home, await store.get(key)];
      if (!name || !stored) return stored;
      const keyId = keyIdOf(stored, name);
      if (keyId === undefined) return stored;
      const reader = keys.find(({ id }) => id === keyId);
      if (!reader) {
        const fault = `${key} in ${store.location} is encrypted with the key ${keyId}, which is not here.`;
        throw new TorporError(
          'store_unavailable',
          `${fault} Start again with that key in the file of --store-key.`,
        );
      }
      return (await decrypt(reader, name, stored)) ?? stored;
    },
  };
}
