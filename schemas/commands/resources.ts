// What an operation can declare that it touches. `authorize` in src/access/ has the check for each kind.
import type { Scope } from '../config/gateway.js';

/** What a new VM is made from. */
export interface VmSource {
  template?: string | undefined;
  snapshot?: string | undefined;
}

/** The option `agents` can name any VM and template, so only a principal that has them all may set it. */
export function agentPolicy(agents: unknown): Resource[] {
  return agents === undefined ? [] : [{ kind: 'fleet', what: 'the option "agents"' }];
}

/** A `snapshot`, `template` or `secrets` that is undefined was not in the request, and needs no check. */
export type Resource =
  /** One of a token's scopes. */
  | { kind: 'scope'; scope: Scope }
  /** Something that all VMs share. `what` names it in a refusal. */
  | { kind: 'fleet'; what?: string }
  /** A list or a stream that is filtered to what the principal may see. `vm` is the one VM that was asked for. */
  | { kind: 'listing'; vm?: string | undefined }
  /** The list of templates, which every principal may read. */
  | { kind: 'templateList' }
  /** A VM's name, whether or not a VM has it. */
  | { kind: 'vmName'; vm: string }
  /** The VM that has this name now: its record, its messages and its lifecycle. */
  | { kind: 'vm'; vm: string }
  /** A VM with its processes, memory and files, and therefore every secret that it holds. */
  | { kind: 'vmContents'; vm: string }
  /** The secrets that a new VM would get, from its source or by name. */
  | ({ kind: 'newVm'; vm: string; secrets?: string[] | undefined } & VmSource)
  /** The source from which a message creates its VM, if that VM does not exist. */
  | ({ kind: 'messageSource'; vm: string } & VmSource)
  /** The source that a dead letter's headers name, from which it would create its VM. */
  | { kind: 'letterSource'; vm: string; letter: string }
  /** Secrets that a request asks for by name. */
  | { kind: 'secrets'; secrets: string[] | undefined }
  /** A template, with the secrets that it gives to a VM. */
  | { kind: 'template'; template: string | undefined }
  /** An existing snapshot. */
  | { kind: 'snapshot'; snapshot: string | undefined }
  /** The name of a new snapshot. */
  | { kind: 'snapshotName'; snapshot: string | undefined }
  /** The snapshot to which a VM is rolled back, with the secrets of both. Without `snapshot`, any of the VM's own. */
  | { kind: 'rollback'; vm: string; snapshot: string | undefined }
  /** The names of a VM's new forks. Without `names`, the names that Torpor will make up are checked. */
  | { kind: 'forks'; vm: string; names?: string[] | undefined }
  /** A fork's parent with the secrets of both, and if asked the other forks of the same snapshot. */
  | { kind: 'parent'; fork: string; withSiblings?: boolean };
