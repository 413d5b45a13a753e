import { z } from 'zod';
import { TakeSnapshot } from '../../../../schemas/commands/table.js';
import { Name } from '../../../../schemas/values/names.js';
import { Snapshot } from '../../../../schemas/values/views.js';
import { route } from '../route.js';

export const SNAPSHOTS = [
  route({
    id: 'listSnapshots',
    method: 'GET',
    path: '/v1/snapshots',
    scopes: ['read'],
    summary: 'List the named snapshots.',
    query: { vm: Name.optional().describe("Only this VM's.") },
    gives: z.object({ snapshots: z.array(Snapshot) }),
    async handle({ reach, query }) {
      if (query.vm !== undefined) reach.assert(query.vm);
      return { snapshots: (await reach.listSnapshots()).filter(({ vm }) => vm === (query.vm ?? vm)) };
    },
  }),
  route({
    id: 'takeSnapshot',
    method: 'POST',
    path: '/v1/vms/{vm}/snapshots',
    scopes: ['manage'],
    kind: 'stored',
    summary: 'Capture a VM, which runs on or stays asleep.',
    body: z.strictObject({ name: TakeSnapshot.shape.snapshot, ttl: TakeSnapshot.shape.ttl }),
    gives: Snapshot,
    status: 201,
    async handle({ client, reach, secrets, params, body, asked }) {
      await secrets.assertVm(params.vm);
      await reach.assertSnapshotName(body.name);
      return client.snapshot(params.vm, { ...body, ...asked });
    },
  }),
  route({
    id: 'deleteSnapshot',
    method: 'DELETE',
    path: '/v1/snapshots/{snapshot}',
    scopes: ['manage'],
    kind: 'stored',
    summary: 'Delete a snapshot. VMs that were made from it go on.',
    gives: Snapshot,
    async handle({ client, reach, params, asked }) {
      await reach.assertSnapshot(params.snapshot);
      // Results are kept by name and id, so it must not be mistaken for a request to a VM of this name.
      const id = reach.has(params.snapshot) ? asked.id : `snapshot ${asked.id ?? ''}`;
      return client.deleteSnapshot(params.snapshot, { ...asked, id });
    },
  }),
];
