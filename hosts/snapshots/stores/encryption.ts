import { TorporError } from '../../../schemas/errors.js';
import { decrypt, encrypt, keyIdOf, type StoreKey } from '../format/envelope.js';
import { parseContentKey, type Store } from './store.js';

/**
 * Wraps a store so that it encrypts manifests and chunks, if there is a key. A store without keys needs the wrapper
 * too, so that an encrypted object is never mistaken for a damaged one and overwritten.
 */
export function withEncryption(store: Store, keys: StoreKey[]): Store {
  return {
    location: store.location,
    encryptionKeyIds: keys.map(({ id }) => id),
    transfersAtOnce: store.transfersAtOnce,
    has: (key) => store.has(key),
    copy: (from, to) => store.copy(from, to),
    delete: (key) => store.delete(key),
    list: (folder) => store.list(folder),

    async put(key, data) {
      const name = parseContentKey(key)?.normalKey;
      const [writeKey] = keys;
      await store.put(key, name && writeKey ? await encrypt(writeKey, name, data) : data);
    },

    // An unencrypted or damaged object is returned as it is. The caller checks it against its digest.
    async get(key) {
      const name = parseContentKey(key)?.normalKey;
      const stored = await store.get(key);
      if (!name || !stored) return stored;
      const keyId = keyIdOf(stored, name);
      if (keyId === undefined) return stored;
      const readKey = keys.find(({ id }) => id === keyId);
      if (!readKey) {
        const message = `${key} in ${store.location} is encrypted with the key ${keyId}, which is not here. Start again with that key in the file of --store-key.`;
        throw new TorporError('store_unavailable', message);
      }
      return (await decrypt(readKey, name, stored)) ?? stored;
    },
  };
}
