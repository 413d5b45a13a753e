import { z } from 'zod';
import { Name } from '../../values/names.js';
import { declareCommand, WAKE_EVENTS } from '../declaration.js';
import { caller } from '../fields.js';
import type { Resource } from '../resources.js';
import { Replaced, VmResult } from '../results.js';
import { vmDelete } from './delete.js';

export const PromoteVm = z.strictObject({
  vm: Name.describe('The parent, which continues from the fork.'),
  fork: Name,
  force: z.boolean().optional().describe('Promote even if the parent has changed since the fork.'),
  keep: z.boolean().optional().describe('Delete no fork.'),
  caller,
});
export type PromoteVm = z.infer<typeof PromoteVm>;

export const vmPromote = declareCommand({
  subject: 'vm.promote',
  summary: 'Have a parent continue from its fork, and delete the forks of the same snapshot.',
  body: PromoteVm,
  result: VmResult.extend(Replaced.shape),
  events: ['snapshot.taken', 'snapshot.failed', ...WAKE_EVENTS, ...vmDelete.events],
  lane: 'control',
  resources: promotionResources,
});

/** The parent is read from the fork's record, so a gateway can check a request that names only the fork. */
export function promotionResources({ fork, keep }: Pick<PromoteVm, 'fork' | 'keep'>): Resource[] {
  return [
    { kind: 'vm', vm: fork },
    { kind: 'parent', fork, withSiblings: !keep },
  ];
}
