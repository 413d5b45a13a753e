import { z } from 'zod';
import { Name } from '../../values/names.js';
import { declareCommand, WAKE_EVENTS } from '../declaration.js';
import { caller } from '../fields.js';
import { Replaced, RestoredVm, VmResult, WentBackTo } from '../results.js';

const RestoreVm = z.strictObject({
  vm: Name,
  snapshot: Name.optional().describe('Continue from this snapshot instead of the latest state.'),
  at: z.iso
    .datetime({ offset: true })
    .optional()
    .describe("Continue from the latest of the VM's own snapshots that was taken by this time."),
  boot: z
    .boolean()
    .optional()
    .describe('Start from the disk alone, as a rescue. Memory and processes are lost.'),
  lock: Name.optional().describe('Refuse the command unless this holder still has the lock of "vm.lock".'),
  caller,
});

export const vmRestore = declareCommand({
  subject: 'vm.restore',
  summary: 'Wake a VM, or with "snapshot" or "at" roll it back.',
  body: RestoreVm.refine(
    (body) => body.snapshot === undefined || body.at === undefined,
    'give "snapshot" or "at", not both',
  ),
  result: VmResult.extend({
    memoryLost: z.boolean().optional().describe('True after a restore with "boot".'),
    ...Replaced.shape,
    wentBackTo: WentBackTo.optional(),
  }),
  events: [...WAKE_EVENTS, 'vm.evicted', 'snapshot.failed', 'exec.finished'],
  lane: 'control',
  resources: ({ vm, snapshot, at, boot }) => {
    // A boot forgets the secrets that the VM had before, though its disk may have a copy.
    if (snapshot === undefined && at === undefined) return [{ kind: boot ? 'vmContents' : 'vm', vm }];
    return [
      { kind: 'vm', vm },
      { kind: 'rollback', vm, snapshot },
    ];
  },
  rest: {
    id: 'restoreVm',
    tag: 'vms',
    endpoint: 'POST /v1/vms/{vm}/restore',
    scopes: ['manage'],
    body: RestoreVm.pick({ snapshot: true, at: true, boot: true }),
    response: {
      schema: RestoredVm,
      from: ({ vm, replaced, replacedError, wentBackTo }) => ({ ...vm, replaced, replacedError, wentBackTo }),
    },
  },
});
