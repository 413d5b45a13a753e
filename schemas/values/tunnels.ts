// What the events and the record both say about a tunnel.
import { z } from 'zod';

export const TunnelCounts = z.object({
  calls: z
    .record(z.string(), z.int())
    .describe('How many calls of each `op`. An unknown op counts as "other".'),
  bytesIn: z.int().describe("The payloads of the client's frames."),
  bytesOut: z.int().describe("The payloads of the guest's frames."),
});
export type TunnelCounts = z.infer<typeof TunnelCounts>;

export const TunnelEndReason = z.enum([
  'closed',
  'abandoned',
  'silent',
  'malformed',
  'dropped',
  'forbidden',
  'revoked',
  'stopped',
  'rollback',
  'promotion',
  'boot',
  'upgrade',
  'recovery',
  'delete',
]);
export type TunnelEndReason = z.infer<typeof TunnelEndReason>;
