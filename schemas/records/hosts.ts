// A host's stored record, and the requests that operators and other hosts send to a host.
import { z } from 'zod';
import { PositiveDuration } from '../values/duration.js';
import { ErrorBody } from '../errors.js';
import { Platform } from '../guest/machine.js';
import { Name } from '../values/names.js';
import { Network } from '../values/network.js';
import { Labels } from '../values/options.js';

/** A host as users see it. `leaseMs` is how long its lease lasts without a renewal. */
export const Host = z.object({
  id: Name,
  hostname: z.string(),
  state: z.enum(['serving', 'draining', 'drained', 'stopped', 'lost']),
  labels: Labels,
  driver: z.string(),
  memoryMib: z.int().describe('The memory that the host may give to VMs.'),
  freeMib: z.int(),
  idleMib: z.int().describe('The memory of idle VMs, which the host would evict to make room.'),
  vms: z.int().describe('How many VMs the host owns.'),
  leaseMs: z.int(),
  updatedAt: z.iso.datetime(),
});
export type Host = z.infer<typeof Host>;

/** A host's lease. It is a stored format. */
export const HostRecord = Host.extend({
  format: z.literal(1),
  /** Identifies the worker process, as a restart keeps the host id. */
  worker: z.string(),
  /** A heartbeat counter, which makes each renewal of the lease differ from the last. */
  beat: z.int(),
});
export type HostRecord = z.infer<typeof HostRecord>;

export const HostOrder = z.discriminatedUnion('op', [
  z.strictObject({
    op: z.literal('drain'),
    grace: PositiveDuration.optional().describe('How long work in progress may go on. The default is "5m".'),
  }),
  z.strictObject({ op: z.literal('resume') }),
]);
export type HostOrder = z.infer<typeof HostOrder>;

/** What a VM needs of the host that starts it. */
export const HostRequirements = z.object({
  vm: Name,
  memoryMib: z.int(),
  hostLabels: Labels,
  network: Network,
  /** The snapshot that the host must be able to restore. A boot needs none. */
  snapshot: z.object({ digest: z.string(), platform: Platform, protocol: z.int() }).optional(),
});
export type HostRequirements = z.infer<typeof HostRequirements>;

/** Asks another host to take a VM. It accepts if it has the memory `now`, `soon` by evicting idle VMs, or (`ever`) even if full. */
export const Offer = HostRequirements.extend({ when: z.enum(['now', 'soon', 'ever']) });
export type Offer = z.infer<typeof Offer>;
/** `isTaken`: the host accepted the offer. `refusal`: why it cannot run this VM, however much memory is free. */
export const OfferAnswer = z.object({
  ok: z.literal(true),
  isTaken: z.boolean(),
  refusal: ErrorBody.optional(),
});
export type OfferAnswer = z.infer<typeof OfferAnswer>;

/** A host that is gone runs no machine and claims nothing, so any other host may claim its VMs. */
export function isGone(host: Pick<Host, 'state'> | undefined): boolean {
  return host?.state !== 'serving' && host?.state !== 'draining';
}
