// The routes that read VMs and snapshots. Those that change them are declared with their commands, in schemas/commands/.
import { z } from 'zod';
import { Count } from '../../../../schemas/requests/rest.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { Name } from '../../../../schemas/values/names.js';
import { PageRequest } from '../../../../schemas/requests/status.js';
import { Snapshot, Vm } from '../../../../schemas/values/views.js';
import { listing, pathVm, route } from '../route.js';

export const VMS = [
  route('listVms', 'GET /v1/vms', {
    scopes: ['read'],
    summary: 'List one page of VMs, by name. A page can be short and still have a "next".',
    query: { after: PageRequest.shape.after, limit: Count.min(1).max(LIMITS.pageItems).optional() },
    resources: () => [{ kind: 'listing' }],
    response: z.object({ vms: z.array(Vm), next: Name.nullable() }),
    handle: ({ visibility, query, signal }) => visibility.listVms(query, signal),
  }),
  route('getVm', 'GET /v1/vms/{vm}', {
    scopes: ['read'],
    summary: "Read a VM's record, without waking it.",
    resources: pathVm,
    response: Vm,
    handle: ({ client, params }) => client.get(params.vm),
  }),
];

export const SNAPSHOTS = [
  route('listSnapshots', 'GET /v1/snapshots', {
    scopes: ['read'],
    summary: 'List the named snapshots.',
    query: { vm: Name.optional().describe("Only this VM's.") },
    resources: listing,
    response: z.object({ snapshots: z.array(Snapshot) }),
    handle: async ({ visibility, query }) => ({ snapshots: await visibility.listSnapshots(query.vm) }),
  }),
];
