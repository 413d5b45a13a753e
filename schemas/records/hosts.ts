import { z } from 'zod';
import { PositiveDuration } from '../values/duration.js';
import { ErrorBody } from '../errors.js';
import { Platform } from '../guest/machine.js';
import { Name } from '../values/names.js';
import { Network } from '../values/network.js';
import { Labels } from '../values/options.js';

/** A host as users see it. */
export const Host = z.object({
  id: Name,
  hostname: z.string(),
  state: z.enum(['serving', 'draining', 'drained', 'stopped', 'lost']),
  labels: Labels,
  driver: z.string(),
  memoryMib: z.int().describe('What it may give to VMs.'),
  freeMib: z.int(),
  idleMib: z.int().describe('What idle VMs have, which it would evict to make room.'),
  vms: z.int().describe('How many it owns.'),
  leaseMs: z.int(),
  updatedAt: z.iso.datetime(),
});
export type Host = z.infer<typeof Host>;

/** A host's lease. It is a stored format. */
export const HostRecord = Host.extend({
  format: z.literal(1),
  /** Tells one worker from the next on the same data folder. */
  worker: z.string(),
  /** Makes each renewal differ from the last. */
  beat: z.int(),
});
export type HostRecord = z.infer<typeof HostRecord>;

export const HostOrder = z.discriminatedUnion('op', [
  z.strictObject({
    op: z.literal('drain'),
    grace: PositiveDuration.optional().describe('For work in progress. The default is "5m".'),
  }),
  z.strictObject({ op: z.literal('resume') }),
]);
export type HostOrder = z.infer<typeof HostOrder>;

/** What a VM needs of the host that starts it. */
export const Needs = z.object({
  vm: Name,
  memoryMib: z.int(),
  hostLabels: Labels,
  network: Network,
  /** Of the snapshot. A boot has none. */
  snapshot: z.object({ digest: z.string(), platform: Platform, protocol: z.int() }).optional(),
});
export type Needs = z.infer<typeof Needs>;

/** One host asks another to take a VM. It does so if it has room `now`, `soon` by evicting idle VMs, or `ever`. */
export const Offer = Needs.extend({ when: z.enum(['now', 'soon', 'ever']) });
export type Offer = z.infer<typeof Offer>;
export const OfferAnswer = z.object({
  ok: z.literal(true),
  isTaken: z.boolean(),
  refusal: ErrorBody.optional(),
});
export type OfferAnswer = z.infer<typeof OfferAnswer>;

/** Such a host runs no machine and claims nothing, so its VMs are anyone's. */
export function isGone(host: Pick<Host, 'state'> | undefined): boolean {
  return host?.state !== 'serving' && host?.state !== 'draining';
}
