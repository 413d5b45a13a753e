import type { VmData } from '../../../schemas/records/vm.js';
import { SYSTEM } from '../../../schemas/values/sender.js';
import type { Bus } from '../../../src/bus/bus.js';
import { encodeJson, headersFor } from '../../../src/bus/stored.js';
import { isChildOf, rootOf } from '../../../src/lifecycle/admission/children.js';

export type ChildrenBus = Pick<Bus, 'commands' | 'descendants' | 'vms'>;

/** Call once the VM's record says that it is deleted. Each child's own delete then does the same for its children. */
export async function deleteChildren(bus: ChildrenBus, name: string, vm: VmData): Promise<void> {
  const entries = await bus.descendants.of(rootOf(vm));
  if (entries.length === 0) return;
  const headers = headersFor({ id: `orphan-of-${vm.uid}`, sender: SYSTEM });
  for (const entry of entries.filter(({ parent }) => parent === vm.uid)) {
    const child = await bus.vms.find(entry.name);
    // A child that does not exist yet may be in the middle of its create.
    if (!child || isChildOf(vm, child))
      await bus.commands.submit('vm.delete', encodeJson({ vm: entry.name }), headers);
  }
  await bus.descendants.update(rootOf(vm), (latest) =>
    Promise.resolve(latest.filter((entry) => entry.parent !== vm.uid && entry.name !== name)),
  );
}
