import { z } from 'zod';

/** A look-up, connection or request that a VM's egress proxy has refused. */
export const EgressRefusal = z.object({
  reason: z
    .enum(['name', 'address', 'unnamed', 'request', 'certificate'])
    .describe(
      '"name": the policy lacks the name or its port. "address": the name resolves to closed addresses only. ' +
        '"unnamed": the connection gave no TLS name or Host. "request": an HTTP request could have misused a name or a secret. ' +
        '"certificate": the certificate of a host with a bound secret could not be verified.',
    ),
  protocol: z.enum(['dns', 'tls', 'http', 'tcp']),
  name: z.string().max(255).optional().describe('The host name, as the guest sent it.'),
  address: z.ipv4().optional().describe('The address that the guest connected to, if it gave no name.'),
  port: z.int().optional(),
  count: z.int().describe('How many refusals the event stands for. It describes the latest.'),
});
export type EgressRefusal = z.infer<typeof EgressRefusal>;
