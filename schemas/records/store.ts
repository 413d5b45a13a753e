// What Torpor keeps about its snapshot store. These are stored formats: a change needs a new `format`.
import { z } from 'zod';
import { VmState } from '../values/views.js';

/** `store.json` in the store. It is never encrypted. */
export const StoreIdentity = z.object({
  format: z.literal(1),
  id: z.uuid(),
  /** The id of the key that new objects are encrypted with. */
  keyCheck: z.string().optional(),
  /** Objects up to this time were there before a bus that knew none of them came. They are never collected. */
  inheritedUntilMs: z.number().optional(),
});
export type StoreIdentity = z.infer<typeof StoreIdentity>;

/** On the bus: which store its records speak of. */
export const StoreBinding = z.object({
  /** Format 2 has the fields of format 1. It keeps hosts that do not check the bus's version off the bus. */
  format: z.literal(2),
  id: z.uuid(),
  /** As the latest host to start named it. */
  location: z.string(),
});
export type StoreBinding = z.infer<typeof StoreBinding>;

/** A right that one process has until a time on the wall clock. */
export const UpkeepTurn = z.object({ format: z.literal(1), holder: z.uuid(), untilMs: z.number() });
export type UpkeepTurn = z.infer<typeof UpkeepTurn>;

const Count = z.int().min(0);

export const StoreReport = z.object({
  format: z.literal(1),
  /** When the collection ended. */
  time: z.iso.datetime(),
  durationMs: Count,
  /** What is left, with what is set aside. */
  storedObjects: Count,
  storedBytes: Count,
  freedObjects: Count,
  freedBytes: Count,
  /** By this run. A later one frees them. */
  setAsideObjects: Count,
  setAsideBytes: Count,
  putBackObjects: Count,
  vms: z.record(VmState, Count),
  /** Why nothing could be set aside or freed. */
  obstacle: z.string().nullable(),
});
export type StoreReport = z.infer<typeof StoreReport>;
