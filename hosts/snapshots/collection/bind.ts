// Binds a store to one bus by recording the same id in both. Only that bus's records can say which objects are unused.
import { randomUUID } from 'node:crypto';
import { hasCode, messageOf, TorporError, toTorporError } from '../../../schemas/errors.js';
import type { StoreBinding, StoreIdentity } from '../../../schemas/records/store.js';
import type { Bus } from '../../../src/bus/bus.js';
import { assertHasKey, IDENTITY_KEY, readIdentity, writeIdentity } from '../stores/identity.js';
import { manifestKey, METADATA_FOLDER, type Store } from '../stores/store.js';

type BindingBus = Pick<Bus, 'store' | 'templates'>;

interface Binding {
  /** The store to use from now on, in place of the store that was passed in. */
  store: Store;
  /** Set if the store could not be reached. `store` then binds at its first use, and fails until it can. */
  outage: TorporError | undefined;
}

/** Writes the binding if need be. Throws `conflict` for the wrong store, and `forbidden` for a missing store key. */
export async function bindStore(bus: BindingBus, store: Store): Promise<Binding> {
  try {
    await bind(bus, store);
    return { store, outage: undefined };
  } catch (error) {
    if (!hasCode(error, 'store_unavailable')) throw error;
    return { store: bindOnFirstUse(bus, store), outage: toTorporError(error) };
  }
}

/** Checks the binding without writing anything. Returns undefined if neither the bus nor the store is bound yet. */
export async function checkBinding(
  bus: Pick<Bus, 'store'>,
  store: Store,
): Promise<StoreIdentity | undefined> {
  const identity = await readIdentity(store);
  const binding = (await bus.store.binding.get())?.value;
  if (identity?.id !== binding?.id) throw mismatch(store, binding);
  if (identity) assertHasKey(store, identity);
  return identity;
}

async function bind(bus: BindingBus, store: Store): Promise<void> {
  // The store's identity is written after the bus's binding, so it is read first: an identity then implies a binding.
  const storedIdentity = await readIdentity(store);
  if (!storedIdentity && !(await bus.store.binding.get())) await propose(bus, store);
  const binding = await bus.store.binding.get();
  const identity = storedIdentity ?? (binding && (await readIdentity(store, proposalKey(binding.value.id))));
  if (!binding || identity?.id !== binding.value.id) throw mismatch(store, binding?.value);
  assertHasKey(store, identity);
  const [keyCheck] = store.encryptionKeyIds;
  if (!storedIdentity || keyCheck !== identity.keyCheck)
    await writeIdentity(store, { ...identity, keyCheck });
  if (binding.value.location !== store.location)
    await bus.store.binding.put({ ...binding.value, location: store.location }, binding.revision);
}

/**
 * A store has no compare-and-set, so each host writes a proposed identity to its store, and the bus's record picks one.
 * A host that then finds the winning proposal in its store knows that it has the right store.
 */
async function propose(bus: BindingBus, store: Store): Promise<void> {
  const id = randomUUID();
  const inheritedUntilMs = await findInheritedUntilMs(bus, store);
  await writeIdentity(
    store,
    { format: 1, id, keyCheck: store.encryptionKeyIds[0], inheritedUntilMs },
    proposalKey(id),
  );
  await bus.store.binding.put({ format: 2, id, location: store.location }, 0);
  if ((await bus.store.binding.get())?.value.id !== id) await store.delete(proposalKey(id));
}

/**
 * A store that has snapshots but no identity may belong to another bus, unless this bus has a template in it. Returns
 * the time of its newest object in that case, so that garbage collection never deletes what was already there.
 */
async function findInheritedUntilMs(bus: BindingBus, store: Store): Promise<number | undefined> {
  for await (const { value } of bus.templates.entries())
    for (const { digest } of value.versions) if (await store.has(manifestKey(digest))) return undefined;
  let latestMs: number | undefined;
  for (const folder of ['manifests', 'chunks'])
    for await (const { writtenMs } of store.list(folder)) latestMs = Math.max(latestMs ?? 0, writtenMs);
  return latestMs;
}

function proposalKey(id: string): string {
  return `${METADATA_FOLDER}/${id}.json`;
}

function mismatch({ location }: Store, binding: StoreBinding | undefined): TorporError {
  if (!binding) {
    const message = `The snapshot store ${location} belongs to another bus. Use the bus that it belongs to, or give this one an empty folder or prefix with --store.`;
    return new TorporError('conflict', message);
  }
  const identity = JSON.stringify({ format: 1, id: binding.id });
  return new TorporError(
    'conflict',
    `The snapshot store ${location} is not the one of this bus, which a host last found at ${binding.location}. Give --store that one. If it is lost for good, write ${identity} to ${IDENTITY_KEY} in an empty store.`,
  );
}

/** Wraps a store so that each call first waits for the binding. An unbound store could be the wrong store. */
function bindOnFirstUse(bus: BindingBus, store: Store): Store {
  let attempt: Promise<Store> | undefined;
  const bound = (): Promise<Store> =>
    (attempt ??= bind(bus, store).then(
      () => store,
      (error: unknown) => {
        attempt = undefined;
        // `store_unavailable` is retryable, so that no VM is marked as failed because of how this host was started.
        throw new TorporError('store_unavailable', messageOf(error), { cause: error });
      },
    ));
  return {
    location: store.location,
    encryptionKeyIds: store.encryptionKeyIds,
    transfersAtOnce: store.transfersAtOnce,
    get: async (key) => (await bound()).get(key),
    has: async (key) => (await bound()).has(key),
    put: async (key, data) => (await bound()).put(key, data),
    copy: async (from, to) => (await bound()).copy(from, to),
    delete: async (key) => (await bound()).delete(key),
    async *list(folder) {
      yield* (await bound()).list(folder);
    },
  };
}
