import { digestOf } from './signing.js';

const READABLE_CHARACTERS = 16;
const HASH_CHARACTERS = 24;

/**
 * The name of the VM that a webhook's or a link's route gives to these ids, such as a user's.
 * VMs have been created under these names, so the way they are derived must never change.
 */
export function vmNameOf(prefix: string, ids: (string | undefined)[], pool?: number): string {
  const hash = digestOf(JSON.stringify([prefix, ...ids]));
  if (pool !== undefined) return `${prefix}-${(Number.parseInt(hash.slice(0, 12), 16) % pool) + 1}`;
  const tail = ids.join('-').slice(-READABLE_CHARACTERS);
  return `${prefix}-${tail.replace(/[^A-Za-z0-9]/g, '-')}-${hash.slice(0, HASH_CHARACTERS)}`;
}
