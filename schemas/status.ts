import { z } from 'zod';
import { LIMITS } from './limits.js';
import { Name } from './names.js';
import { Snapshot, Vm } from './views.js';

export const PageRequest = z.strictObject({
  after: Name.optional().describe('The "next" of the page before.'),
  limit: z.int().min(1).max(LIMITS.pageItems).optional(),
});
export type PageRequest = z.infer<typeof PageRequest>;

const ok = z.literal(true);
const next = Name.nullable();

/** Plain request and reply. None of these wakes a VM or keeps it awake. */
export const STATUS = {
  'status.vm.get': { request: z.strictObject({ vm: Name }), response: z.object({ ok, vm: Vm }) },
  'status.vm.list': { request: PageRequest, response: z.object({ ok, vms: z.array(Vm), next }) },
  'status.snapshot.list': {
    request: PageRequest,
    response: z.object({ ok, snapshots: z.array(Snapshot), next }),
  },
} as const;
