// The JSON requests that open, resume and close a tunnel. Any host answers them, and each is safe to repeat.
import { z } from 'zod';
import { LinkId, Name, Traceparent } from '../values/names.js';
import { Sender } from '../values/sender.js';

export const Principal = z.string().min(1).max(128);

const Open = z.strictObject({
  op: z.literal('open'),
  id: Name.describe('Chosen by the client, at random. It is never used for another tunnel.'),
  principal: Principal.optional().describe("A label for the VM's events. Nothing checks it."),
  traceparent: Traceparent.optional(),
  link: LinkId.optional().describe('The tunnel is opened only if the VM has this link, and ends with it.'),
});
const Resume = z.strictObject({
  op: z.literal('resume'),
  id: Name,
  wake: z.boolean().describe('Whether the client has work for which a sleeping VM must wake.'),
});
const Close = z.strictObject({ op: z.literal('close'), id: Name });

export const TunnelRequest = z.discriminatedUnion('op', [Open, Resume, Close]);
export type TunnelRequest = z.infer<typeof TunnelRequest>;

/** A request once a host has found out who sent it. */
export const AttributedRequest = z.discriminatedUnion('op', [Open.extend({ sender: Sender }), Resume, Close]);
export type AttributedRequest = z.infer<typeof AttributedRequest>;

export const TunnelResponse = z.object({
  ok: z.literal(true),
  state: z
    .enum(['ready', 'again', 'asleep', 'closed'])
    .describe('With "ready" packets can flow. With "again" the VM is not awake yet: repeat the request.'),
});
export type TunnelResponse = z.infer<typeof TunnelResponse>;
