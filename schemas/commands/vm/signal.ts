import { z } from 'zod';
import { LIMITS } from '../../limits.js';
import { jsonUpTo } from '../../values/effects.js';
import { Key, Name } from '../../values/names.js';
import { Vm } from '../../values/views.js';
import { declareCommand } from '../declaration.js';
import { VmResult } from '../results.js';

export const SendSignal = z.strictObject({
  vm: Name,
  // A wait names its key in a URL, so no agent could wait on a key with half of a UTF-16 surrogate pair.
  key: Key.refine(
    (key) => !/\p{Surrogate}/u.test(key),
    'has half of a character, so cut it between characters',
  ),
  data: jsonUpTo(LIMITS.signalBytes).optional(),
});
export type SendSignal = z.infer<typeof SendSignal>;

/** A result that release 0.1.0 stored lacks this field, and a repeated request gets that result. */
const wasWaiting = z
  .boolean()
  .describe('The signal ended a wait. If false, it is stored for the next wait on its key.')
  .optional();

export const vmSignal = declareCommand({
  subject: 'vm.signal',
  summary: "End one wait of the agent's on that key, now or when it comes.",
  body: SendSignal,
  result: VmResult.extend({ wasWaiting }),
  events: ['vm.signalled'],
  lane: 'control',
  resources: ({ vm }) => [{ kind: 'vm', vm }],
  rest: {
    id: 'sendSignal',
    tag: 'messages',
    endpoint: 'POST /v1/vms/{vm}/signals',
    scopes: ['send'],
    body: SendSignal.omit({ vm: true }),
    response: {
      schema: Vm.extend({ wasWaiting }),
      from: (result) => ({ ...result.vm, wasWaiting: result.wasWaiting }),
    },
  },
});
