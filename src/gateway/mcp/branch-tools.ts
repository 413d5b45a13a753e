import { ForkVm, Promotion } from '../../../schemas/requests/rest.js';
import { TakeSnapshot } from '../../../schemas/commands/table.js';
import { Name } from '../../../schemas/values/names.js';
import type { Snapshot } from '../../client/index.js';
import type { Restored } from '../../client/calls/restored.js';
import { briefOf, MOST_ITEMS, tool } from './tool.js';

const viewOf = ({ name, vm, createdAt, expiresAt }: Snapshot): Record<string, unknown> => ({
  name,
  vm,
  createdAt,
  expiresAt,
});

const restoredOf = (vm: Restored): Record<string, unknown> => ({
  ...briefOf(vm),
  replaced: vm.replaced,
  replacedError: vm.replacedError?.message,
});

export const BRANCH_TOOLS = [
  tool({
    name: 'snapshot',
    effect: 'adds',
    description: "Save a VM's files, memory and processes, to roll back to later. The VM runs on.",
    input: { vm: Name, name: TakeSnapshot.shape.snapshot, ttl: TakeSnapshot.shape.ttl },
    async run({ vm, ...options }, { client, reach, signal }) {
      await reach.assertSnapshotName(options.name);
      return viewOf(await client.snapshot(vm, { ...options, signal }));
    },
  }),
  tool({
    name: 'list_snapshots',
    effect: 'reads',
    checks: 'name',
    description: `List the newest ${MOST_ITEMS} snapshots, of one VM or of all.`,
    input: { vm: Name.optional() },
    async run(input, { reach }) {
      const found = (await reach.listSnapshots()).filter(({ vm }) => vm === (input.vm ?? vm));
      found.sort((a, b) => b.createdAt.localeCompare(a.createdAt));
      return { snapshots: found.slice(0, MOST_ITEMS).map(viewOf), total: found.length };
    },
  }),
  tool({
    name: 'rollback',
    effect: 'destroys',
    description:
      'Have a VM continue from a snapshot. To undo this, roll back to the snapshot that "replaced" names.',
    input: { vm: Name, snapshot: Name },
    async run({ vm, snapshot }, { client, reach, secrets, caller, signal }) {
      await reach.assertSnapshot(snapshot, vm);
      await secrets.assertRollback(vm, snapshot);
      return restoredOf(reach.hideParent(await client.restore(vm, { snapshot, caller, signal })));
    },
  }),
  tool({
    name: 'delete_snapshot',
    effect: 'destroys',
    description: 'Delete a snapshot. VMs that were made from it go on.',
    input: { snapshot: Name },
    async run({ snapshot }, { client, reach, signal }) {
      await reach.assertSnapshot(snapshot);
      return viewOf(await client.deleteSnapshot(snapshot, { signal }));
    },
  }),
  tool({
    name: 'fork',
    effect: 'adds',
    description: 'Start copies of a VM, with its files, memory and running processes.',
    input: { vm: Name, count: ForkVm.shape.count, names: ForkVm.shape.names },
    async run({ vm, ...options }, { client, reach, caller, own }) {
      reach.assertForks(vm, options.names);
      // A cancelled call goes on, or the forks that it has asked for would be out of reach.
      const { snapshot, children } = await client.vm(vm).fork({ ...options, caller });
      for (const { name } of children.filter(({ ok }) => ok)) {
        const child = await client.get(name);
        if (child.parent?.snapshot === snapshot) await own?.add(child);
      }
      const [first] = children;
      if (first?.ok === false && children.every(({ ok }) => !ok)) throw first.error;
      const forks = children.map((child) => ({
        name: child.name,
        error: child.ok ? undefined : child.error.message,
      }));
      return { snapshot, forks };
    },
  }),
  tool({
    name: 'promote',
    effect: 'destroys',
    description:
      "Have a fork's parent continue from that fork. It and the forks that were made with it are deleted. " +
      'It is a conflict if the parent has changed since the fork. To undo it, roll the parent back to "replaced".',
    input: { vm: Name.describe('The fork.'), ...Promotion.shape },
    async run({ vm, keep, force }, { client, reach, secrets, caller, signal }) {
      await reach.assertParent(vm, { withSiblings: !keep });
      await secrets.assertForkAndParent(vm);
      return restoredOf(reach.hideParent(await client.vm(vm).promote({ keep, force, caller, signal })));
    },
  }),
];
