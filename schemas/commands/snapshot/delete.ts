import { z } from 'zod';
import { Name } from '../../values/names.js';
import { Snapshot } from '../../values/views.js';
import { declareCommand } from '../declaration.js';

export const snapshotDelete = declareCommand({
  subject: 'snapshot.delete',
  summary: 'Delete a snapshot. VMs that were made from it go on.',
  body: z.strictObject({ snapshot: Name }),
  result: z.object({ snapshot: Snapshot }),
  events: ['snapshot.deleted'],
  lane: 'none',
  resources: ({ snapshot }) => [{ kind: 'snapshot', snapshot }],
  target: 'snapshot',
  rest: {
    id: 'deleteSnapshot',
    tag: 'snapshots',
    endpoint: 'DELETE /v1/snapshots/{snapshot}',
    scopes: ['manage'],
    response: { schema: Snapshot, from: ({ snapshot }) => snapshot },
  },
});
