import { z } from 'zod';
import { Name } from '../../values/names.js';
import { declareCommand } from '../declaration.js';
import { VmResult } from '../results.js';

export const vmCancel = declareCommand({
  subject: 'vm.cancel',
  summary: 'Interrupt the message in progress, or drop a queued one.',
  body: z.strictObject({
    vm: Name,
    id: Name.optional().describe('Without it, the oldest message that has no answer.'),
  }),
  result: VmResult.extend({
    message: Name.nullable().describe('The id of the cancelled message, or null if there was none.'),
  }),
  events: ['message.cancelled'],
  lane: 'control',
  resources: ({ vm }) => [{ kind: 'vm', vm }],
});
