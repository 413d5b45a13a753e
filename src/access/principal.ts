import type { Scope } from '../../schemas/config/gateway.js';
import { matchesAny } from '../../schemas/values/patterns.js';

/** Whoever makes a request, and what they may use: the holder of a token, or an MCP server. */
export interface Principal {
  /** How a refusal names the principal, as in "The token ci". */
  label: string;
  /** Sent with commands, so that the host limits which networks this principal may open to a VM. An admin has none. */
  caller: string | undefined;
  scopes: Scope[];
  /** Patterns of the names of the VMs that it may use. Undefined means every VM. */
  vms: string[] | undefined;
  /** Narrows `vms` to the VMs with certain uids. A name can pass to another VM, and a uid cannot. */
  ownsUid?: (uid: string) => boolean;
  /** Patterns of the names of the secrets that it was given. */
  secrets: string[];
  /** What a refusal tells the user to do about each limit. */
  remedies: { vms: string; secrets: string };
  /** Replaces the usual wording of a refusal that `vms` or `ownsUid` causes. */
  describeVmRefusal?: (what: string) => string;
}

/** A token's entry in the gateway's file, without its secret. */
export interface Grant {
  name: string;
  scopes: Scope[];
  vms?: string[] | undefined;
  secrets?: string[] | undefined;
}

export function principalOf({ name, scopes, vms, secrets }: Grant): Principal {
  const isAdmin = scopes.includes('admin');
  const remedy = (field: string): string =>
    `Change its "${field}" in the gateway's file, or use another token.`;
  return {
    label: `The token ${name}`,
    caller: isAdmin ? undefined : name,
    scopes,
    vms,
    // Only an admin of all VMs has every secret by default. Otherwise an admin of some VMs could read the others' secrets.
    secrets: secrets ?? (isAdmin && !vms ? ['*'] : []),
    remedies: { vms: remedy('vms'), secrets: remedy('secrets') },
  };
}

export function allowsVm({ vms, ownsUid }: Principal, name: string, uid: string): boolean {
  return matchesAny(vms, name) && (ownsUid?.(uid) ?? true);
}
