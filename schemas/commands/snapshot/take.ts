import { z } from 'zod';
import { LIMITS } from '../../limits.js';
import { PositiveDuration } from '../../values/duration.js';
import { Name } from '../../values/names.js';
import { Snapshot } from '../../values/views.js';
import { declareCommand, WAKE_EVENTS } from '../declaration.js';
import { VmResult } from '../results.js';

export const TakeSnapshot = z.strictObject({
  vm: Name,
  snapshot: Name.optional().describe('Without it, a name is made up.'),
  ttl: PositiveDuration.optional().describe('How long until it is deleted. The default is "never".'),
  forks: z
    .array(Name)
    .min(1)
    .max(LIMITS.forks)
    .optional()
    .describe(
      "The VMs that will be created from it, each with the snapshot's name as the id of its request. The snapshot is deleted with its last fork.",
    ),
});

export const snapshotTake = declareCommand({
  subject: 'snapshot.take',
  summary: 'Capture a VM, which runs on or stays asleep.',
  body: TakeSnapshot,
  result: VmResult.extend({ snapshot: Snapshot }),
  events: ['snapshot.taken', 'snapshot.failed', ...WAKE_EVENTS],
  lane: 'control',
  waitsForReplay: true,
  resources: ({ vm, snapshot }) => [
    { kind: 'vmContents', vm },
    { kind: 'snapshotName', snapshot },
  ],
  rest: {
    id: 'takeSnapshot',
    tag: 'snapshots',
    endpoint: 'POST /v1/vms/{vm}/snapshots',
    scopes: ['manage'],
    body: z.strictObject({ name: TakeSnapshot.shape.snapshot, ttl: TakeSnapshot.shape.ttl }),
    renames: { name: 'snapshot' },
    status: 201,
    response: { schema: Snapshot, from: ({ snapshot }) => snapshot },
  },
});
