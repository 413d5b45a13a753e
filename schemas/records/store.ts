// What Torpor keeps about its snapshot store. These are stored formats: a change needs a new `format`.
import { z } from 'zod';
import { VmState } from '../values/views.js';

/** The file `store.json`, which identifies a store. It is never encrypted. */
export const StoreIdentity = z.object({
  format: z.literal(1),
  id: z.uuid(),
  /** The id of the key that new objects are encrypted with. */
  keyCheck: z.string().optional(),
  /** Objects up to this time predate the store's current bus, which has no record of them. They are never collected. */
  inheritedUntilMs: z.number().optional(),
});
export type StoreIdentity = z.infer<typeof StoreIdentity>;

/** Kept on the bus, to say which store holds the snapshots that its records name. */
export const StoreBinding = z.object({
  /** Format 2 has the fields of format 1. Older hosts, which do not check the bus's version, refuse it and so stay off the bus. */
  format: z.literal(2),
  id: z.uuid(),
  /** The store's location, as given by the host that started last. */
  location: z.string(),
});
export type StoreBinding = z.infer<typeof StoreBinding>;

/** One process's right to run or to schedule the store's garbage collection, until a wall-clock time. */
export const StoreLease = z.object({ format: z.literal(1), holder: z.uuid(), untilMs: z.number() });
export type StoreLease = z.infer<typeof StoreLease>;

const Count = z.int().min(0);

/** What the latest garbage collection of the store did. */
export const StoreReport = z.object({
  format: z.literal(1),
  /** When the collection ended. */
  time: z.iso.datetime(),
  durationMs: Count,
  /** The objects that remain, including those that are set aside. */
  storedObjects: Count,
  storedBytes: Count,
  freedObjects: Count,
  freedBytes: Count,
  /** The unused objects that this collection moved to the trash. A later one frees them, or puts back those in use again. */
  setAsideObjects: Count,
  setAsideBytes: Count,
  putBackObjects: Count,
  /** How many VMs were in each state. */
  vms: z.record(VmState, Count),
  /** Why nothing could be set aside or freed. */
  obstacle: z.string().nullable(),
});
export type StoreReport = z.infer<typeof StoreReport>;
