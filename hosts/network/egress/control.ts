// What a worker and a VM's egress proxy say to each other, as lines of JSON on a Unix socket in the machine's folder.
// The proxy imports only the types, so that it starts without zod.
import { z } from 'zod';
import { EgressRefusal } from '../../../schemas/values/egress.js';
import type { HostPattern } from '../../../schemas/values/host-names.js';

/** The first rule that has an address and port decides whether they are open. Addresses are numbers. */
export interface AddressRule {
  first: number;
  last: number;
  port: number | undefined;
  isOpen: boolean;
}

/** A secret that the proxy adds to HTTPS requests for some hosts. */
export interface BoundSecret {
  name: string;
  value: string;
  /** The value before the latest renewal, which may still work. The proxy sets this itself. */
  formerValue?: string | undefined;
  /** What the guest has instead of the value. */
  placeholder: string;
  /** On the wall clock. Null if it does not expire. */
  expiresAtMs: number | null;
  hosts: { host: string; port: number }[];
  /** In lower case. */
  header: string;
  scheme: string | undefined;
  username: string | undefined;
  /** The certificates that the hosts are verified against, in place of the public roots. */
  ca: string | undefined;
  /** The certificate for `hosts` that the proxy shows the guest, and its key. */
  identity: { cert: string; key: string };
}

/** The worker's only message. It replaces the settings before it, and is answered with `applied`. */
export interface ProxySettings {
  names: HostPattern[];
  /** Whether the policy lets the guest look up any name. */
  hasDns: boolean;
  /** What the guest may reach by its address. */
  rules: AddressRule[];
  /** What an allowed name may resolve to. */
  rulesForNames: AddressRule[];
  secrets: BoundSecret[];
  /** The secrets that an earlier worker gave the proxy, and that this one has not fetched yet. */
  keep: string[];
}

const ProxyState = z.object({
  /** The ports of all bound secrets, including the kept ones. */
  boundPorts: z.array(z.int().min(1).max(65_535)),
  connections: z.int(),
});
export type ProxyState = z.infer<typeof ProxyState>;

export const ProxyMessage = z.union([
  z.object({ applied: ProxyState }),
  z.object({ refused: EgressRefusal }),
]);
export type ProxyMessage = z.infer<typeof ProxyMessage>;
