import { z } from 'zod';
import { Count, NewVm, RestoredVm, VmChanges } from '../../../../schemas/requests/rest.js';
import { EvictVm, RestoreVm } from '../../../../schemas/commands/table.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { Name } from '../../../../schemas/values/names.js';
import { PageRequest } from '../../../../schemas/requests/status.js';
import { Vm } from '../../../../schemas/values/views.js';
import { route } from '../route.js';

export const VMS = [
  route({
    id: 'listVms',
    method: 'GET',
    path: '/v1/vms',
    scopes: ['read'],
    summary: 'List one page of VMs, by name. A page can be short and still have a "next".',
    query: { after: PageRequest.shape.after, limit: Count.min(1).max(LIMITS.pageItems).optional() },
    gives: z.object({ vms: z.array(Vm), next: Name.nullable() }),
    handle: ({ reach, query, signal }) => reach.listPage(query, signal),
  }),
  route({
    id: 'createVm',
    method: 'POST',
    path: '/v1/vms',
    scopes: ['manage'],
    kind: 'stored',
    summary: 'Start a VM from a template or a snapshot.',
    body: NewVm,
    gives: Vm,
    status: 201,
    async handle({ client, reach, secrets, caller, body: { vm, ...options }, asked }) {
      reach.assert(vm);
      await reach.assertSnapshot(options.snapshot);
      const template = await secrets.checkCreate(vm, options);
      return client.create(vm, { ...options, ...asked, template, caller });
    },
  }),
  route({
    id: 'getVm',
    method: 'GET',
    path: '/v1/vms/{vm}',
    scopes: ['read'],
    summary: "Read a VM's record, without waking it.",
    gives: Vm,
    handle: ({ client, params }) => client.get(params.vm),
  }),
  route({
    id: 'updateVm',
    method: 'PATCH',
    path: '/v1/vms/{vm}',
    scopes: ['manage'],
    kind: 'stored',
    summary: "Change a VM's options, without waking it.",
    body: VmChanges,
    gives: Vm,
    async handle({ client, secrets, caller, params, body, asked }) {
      const template = await secrets.checkUpdate(params.vm, body);
      return client.update(params.vm, { ...body, ...asked, template, caller });
    },
  }),
  route({
    id: 'deleteVm',
    method: 'DELETE',
    path: '/v1/vms/{vm}',
    scopes: ['manage'],
    kind: 'stored',
    summary: 'End a VM, and dead-letter its backlog. Its named snapshots stay.',
    gives: Vm,
    handle: ({ client, params, asked }) => client.delete(params.vm, asked),
  }),
  route({
    id: 'evictVm',
    method: 'POST',
    path: '/v1/vms/{vm}/evict',
    scopes: ['manage'],
    kind: 'stored',
    summary: 'Hibernate a VM.',
    body: EvictVm.omit({ vm: true }),
    gives: Vm,
    handle: ({ client, params, body, asked }) => client.evict(params.vm, { ...body, ...asked }),
  }),
  route({
    id: 'restoreVm',
    method: 'POST',
    path: '/v1/vms/{vm}/restore',
    scopes: ['manage'],
    kind: 'stored',
    summary: 'Wake a VM, or with "snapshot" roll it back.',
    body: RestoreVm.pick({ snapshot: true, boot: true }),
    gives: RestoredVm,
    async handle({ client, reach, secrets, caller, params, body, asked }) {
      await reach.assertSnapshot(body.snapshot, params.vm);
      if (body.snapshot !== undefined) await secrets.assertRollback(params.vm, body.snapshot);
      // A boot forgets the secrets that the VM had before, though its disk may have a copy.
      else if (body.boot) await secrets.assertVm(params.vm);
      return client.restore(params.vm, { ...body, ...asked, caller });
    },
  }),
];
