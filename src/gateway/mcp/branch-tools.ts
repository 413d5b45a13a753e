// The MCP tools for snapshots, rollbacks, forks and promotions.
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { ForkVm, Promotion } from '../../../schemas/requests/rest.js';
import { snapshotDelete } from '../../../schemas/commands/snapshot/delete.js';
import { snapshotTake, TakeSnapshot } from '../../../schemas/commands/snapshot/take.js';
import { Name } from '../../../schemas/values/names.js';
import type { Snapshot } from '../../client/index.js';
import type { Restored } from '../../client/calls/restored.js';
import { briefOf, MAX_ITEMS, tool, type ToolResult } from './tool.js';

function snapshotView({ name, vm, createdAt, expiresAt }: Snapshot): ToolResult {
  return { name, vm, createdAt, expiresAt };
}

function restoredView(vm: Restored): ToolResult {
  const { replaced, replacedError, wentBackTo } = vm;
  return { ...briefOf(vm), replaced, replacedError: replacedError?.message, wentBackTo };
}

export const BRANCH_TOOLS = [
  tool('snapshot', {
    effect: 'adds',
    description: "Save a VM's files, memory and processes, to roll back to later. The VM runs on.",
    input: { vm: Name, name: TakeSnapshot.shape.snapshot, ttl: TakeSnapshot.shape.ttl },
    resources: ({ vm, name }) => snapshotTake.resources({ vm, snapshot: name }),
    run: async ({ vm, ...options }, { client, signal }) =>
      snapshotView(await client.snapshot(vm, { ...options, signal })),
  }),
  tool('list_snapshots', {
    effect: 'reads',
    description: `List the newest ${MAX_ITEMS} snapshots, of one VM or of all.`,
    input: { vm: Name.optional() },
    resources: ({ vm }) => [{ kind: 'listing', vm }],
    async run({ vm }, { visibility }) {
      const found = await visibility.listSnapshots(vm);
      found.sort((a, b) => b.createdAt.localeCompare(a.createdAt));
      return { snapshots: found.slice(0, MAX_ITEMS).map(snapshotView), total: found.length };
    },
  }),
  tool('rollback', {
    effect: 'destroys',
    description:
      'Have a VM continue from a snapshot, or from a time. To undo this, roll back to the snapshot that "replaced" names.',
    input: {
      vm: Name,
      snapshot: Name.optional(),
      at: z
        .string()
        .optional()
        .describe(
          'In place of "snapshot": a time such as 2026-03-01T12:00:00Z, or how long ago, such as 10m.',
        ),
    },
    resources: ({ vm, snapshot }) => [
      { kind: 'vmContents', vm },
      { kind: 'rollback', vm, snapshot },
    ],
    async run({ vm, snapshot, at }, { client, visibility, principal: { caller }, signal }) {
      if ((snapshot ?? at) === undefined)
        throw new TorporError('invalid_request', 'Give "snapshot" or "at".');
      return restoredView(visibility.hideParent(await client.restore(vm, { snapshot, at, caller, signal })));
    },
  }),
  tool('delete_snapshot', {
    effect: 'destroys',
    description: 'Delete a snapshot. VMs that were made from it go on.',
    input: { snapshot: Name },
    resources: (input) => snapshotDelete.resources(input),
    run: async ({ snapshot }, { client, signal }) =>
      snapshotView(await client.deleteSnapshot(snapshot, { signal })),
  }),
  tool('fork', {
    effect: 'adds',
    description: 'Start copies of a VM, with its files, memory and running processes.',
    input: { vm: Name, count: ForkVm.shape.count, names: ForkVm.shape.names },
    resources: ({ vm, names }) => [
      { kind: 'vmContents', vm },
      { kind: 'forks', vm, names },
    ],
    async run({ vm, ...options }, { client, principal: { caller }, ownVms }) {
      // The call's signal is not passed on. Even if the call is cancelled, its forks must reach `ownVms`, or they could not be used.
      const { snapshot, children } = await client.vm(vm).fork({ ...options, caller });
      for (const { name } of children.filter(({ ok }) => ok)) {
        const child = await client.get(name);
        if (child.parent?.snapshot === snapshot) await ownVms?.add(child);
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
  tool('promote', {
    effect: 'destroys',
    description:
      "Have a fork's parent continue from that fork. It and the forks that were made with it are deleted. " +
      'It is a conflict if the parent has changed since the fork. To undo it, roll the parent back to "replaced".',
    input: { vm: Name.describe('The fork.'), ...Promotion.shape },
    resources: ({ vm, keep }) => [
      { kind: 'vmContents', vm },
      { kind: 'parent', fork: vm, withSiblings: !keep },
    ],
    run: async ({ vm, keep, force }, { client, visibility, principal: { caller }, signal }) =>
      restoredView(visibility.hideParent(await client.vm(vm).promote({ keep, force, caller, signal }))),
  }),
];
