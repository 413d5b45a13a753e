import { z } from 'zod';
import { Name } from '../../values/names.js';
import { RESPOND_WITH_VM, declareCommand } from '../declaration.js';
import { Verdict } from '../fields.js';
import { VmResult } from '../results.js';

export const vmJudge = declareCommand({
  subject: 'vm.judge',
  summary: "Put a verdict in a branch's events, without waking it.",
  body: z.strictObject({ vm: Name, ...Verdict.shape }),
  result: VmResult,
  events: ['branch.judged'],
  lane: 'control',
  resources: ({ vm }) => [{ kind: 'vm', vm }],
  rest: {
    id: 'judgeVm',
    tag: 'branching',
    endpoint: 'POST /v1/vms/{vm}/judge',
    scopes: ['manage'],
    body: z.strictObject(Verdict.shape),
    response: RESPOND_WITH_VM,
  },
});
