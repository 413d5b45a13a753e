// Decides what an agent may start and reach, and what its children inherit.
import { TorporError } from '../../../schemas/errors.js';
import type { SpawnOptions } from '../../../schemas/guest/other-agents.js';
import type { Descendant } from '../../../schemas/records/descendants.js';
import type { VmData } from '../../../schemas/records/vm.js';
import { limitsOf } from '../../../schemas/values/agent-policy.js';
import type { Options } from '../../../schemas/values/options.js';
import { matchesAny } from '../../../schemas/values/patterns.js';
import { isSame } from '../history/pasts.js';
import type { Origin } from '../origin.js';

const OPERATOR_CAN = 'The operator can change that with the option "agents".';

/** The uid of the VM whose record of descendants lists this VM and its children. */
export function rootOf({ uid, spawnedBy }: VmData): string {
  return spawnedBy?.root ?? uid;
}

/** A deleted child counts too. */
export function isChildOf(parent: VmData, vm: VmData | undefined): vm is VmData {
  return vm?.spawnedBy?.uid === parent.uid;
}

export function mayReach({ options }: VmData, name: string): boolean {
  return matchesAny(options.agents?.reach ?? [], name);
}

export function notAChild(caller: string, name: string): TorporError {
  const message = `${name} is not a child of ${caller}. Use a name that spawn() or fork() returned, or have the operator add it to "agents.reach" to send it messages.`;
  return new TorporError('forbidden', message);
}

/** `caller` is a token that is not an admin. */
export function assertMayGrant(caller: string | undefined, { agents }: Partial<Options>): void {
  if (caller === undefined || agents === undefined) return;
  throw new TorporError(
    'forbidden',
    `The token ${caller} may not set "agents". Ask an admin, or use a template that has it.`,
  );
}

export function isOwnTemplate({ template }: VmData, reference: string): boolean {
  return reference === template.name || reference === `${template.name}@${template.version}`;
}

/** Another template may have secrets that the agent has not, so the agent must not choose what such a child runs. */
export function assertMayStart(name: string, vm: VmData, given: SpawnOptions): void {
  const { template, command, http, cwd, env, memoryMib = 0 } = given;
  const { maxDepth } = limitsOf(vm.options.agents);
  if ((vm.spawnedBy?.depth ?? 0) >= maxDepth)
    throw new TorporError(
      'forbidden',
      `${name} may have no children, as the limit is ${maxDepth} levels of them. ${OPERATOR_CAN}`,
    );
  if (memoryMib > vm.options.memoryMib)
    throw new TorporError(
      'forbidden',
      `A child may have at most the ${vm.options.memoryMib} MiB of ${name}. Ask for less.`,
    );
  if (template === undefined || isOwnTemplate(vm, template)) return;
  if (!matchesAny(vm.options.agents?.templates ?? [], template.replace(/@.*/, '')))
    throw new TorporError(
      'forbidden',
      `${name} may spawn only its own template, and not ${template}. The operator can add that to "agents.templates".`,
    );
  if ((command ?? http ?? cwd ?? env) !== undefined)
    throw new TorporError(
      'forbidden',
      `A child of the template ${template} takes no command, http, cwd or env from ${name}. Send it a message instead.`,
    );
}

/** The refusal if `entries`, which has the new children too, is over a limit. */
export function overLimit(name: string, vm: VmData, entries: Descendant[]): TorporError | undefined {
  const { maxChildren, maxDescendants } = limitsOf(vm.options.agents);
  const refusal = (limit: string): TorporError =>
    new TorporError('queue_full', `${name} ${limit}. Delete a child first. ${OPERATOR_CAN}`);
  if (entries.filter(({ parent }) => parent === vm.uid).length > maxChildren)
    return refusal(`may have ${maxChildren} children`);
  if (entries.length > maxDescendants)
    return refusal(`belongs to a tree of agents that may have ${maxDescendants} children in all`);
  return undefined;
}

/**
 * The options that a spawned child inherits. A child of the parent's template gets each option in which the parent
 * differs from that template, so it has no secret and no network that the parent lacks. A child of another template
 * gets only the parent's limits on children.
 */
export function optionsFromParent(parent: VmData, { template, options }: Origin): Partial<Options> {
  if (template.name !== parent.template.name)
    return { agents: { ...options.agents, ...limitsOf(parent.options.agents) } };
  const differing = (own: object, other: object): object => {
    const theirs = new Map<string, unknown>(Object.entries(other));
    const entries = Object.entries(own).filter(([key, value]) => !isSame(value, theirs.get(key)));
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  };
  const { secrets = [], agents = {}, env } = parent.options;
  const own = { ...parent.options, ...(options.secrets && { secrets }), ...(options.agents && { agents }) };
  return { ...differing(own, options), env: differing(env, options.env) as Options['env'] };
}
