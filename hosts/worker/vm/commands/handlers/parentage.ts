import { TorporError } from '../../../../../schemas/errors.js';
import type { Cause } from '../../../../../schemas/records/cause.js';
import type { VmData } from '../../../../../schemas/records/vm.js';
import type { Options } from '../../../../../schemas/values/options.js';
import type { Bus } from '../../../../../src/bus/bus.js';
import { optionsFromParent, rootOf } from '../../../../../src/lifecycle/admission/children.js';
import type { Origin } from '../../../../../src/lifecycle/origin.js';

interface Parentage extends Pick<VmData, 'spawnedBy' | 'narrowing'> {
  options: Partial<Options>;
}

/** A `vm.create` whose sender is a VM makes a child of that VM. Returns what the child has from it. */
export async function findParentage(
  bus: Pick<Bus, 'descendants' | 'vms'>,
  name: string,
  source: Origin,
  { sender }: Cause,
): Promise<Parentage | undefined> {
  if (sender?.type !== 'vm') return undefined;
  const parent = await bus.vms.find(sender.id);
  const entries = parent && parent.state !== 'deleted' ? await bus.descendants.of(rootOf(parent)) : [];
  if (!parent || !entries.some((entry) => entry.name === name && entry.parent === parent.uid))
    throw new TorporError('deleted', `${sender.id} was deleted before its child ${name} could be created.`);
  const depth = (parent.spawnedBy?.depth ?? 0) + 1;
  const spawnedBy = { vm: sender.id, uid: parent.uid, root: rootOf(parent), depth };
  // A fork has its parent's options already.
  if (source.parent) return { spawnedBy, options: {} };
  const narrowing = source.template.name === parent.template.name ? parent.narrowing : undefined;
  return { spawnedBy, narrowing, options: optionsFromParent(parent, source) };
}
