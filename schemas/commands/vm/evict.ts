import { z } from 'zod';
import { Name } from '../../values/names.js';
import { RESPOND_WITH_VM, declareCommand } from '../declaration.js';
import { VmResult } from '../results.js';

const EvictVm = z.strictObject({
  vm: Name,
  force: z.boolean().optional().describe('Do not wait until the agent is quiescent.'),
});

export const vmEvict = declareCommand({
  subject: 'vm.evict',
  summary: 'Hibernate a VM.',
  body: EvictVm,
  result: VmResult,
  events: ['vm.evicted', 'snapshot.failed'],
  lane: 'control',
  resources: ({ vm }) => [{ kind: 'vm', vm }],
  rest: {
    id: 'evictVm',
    tag: 'vms',
    endpoint: 'POST /v1/vms/{vm}/evict',
    scopes: ['manage'],
    body: EvictVm.omit({ vm: true }),
    response: RESPOND_WITH_VM,
  },
});
