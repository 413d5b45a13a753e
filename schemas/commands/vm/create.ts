import { z } from 'zod';
import { Name, TemplateReference } from '../../values/names.js';
import { OptionsInput } from '../../values/options.js';
import { declareCommand, RESPOND_WITH_VM } from '../declaration.js';
import { caller, deleteAfter } from '../fields.js';
import { agentPolicy } from '../resources.js';
import { VmResult } from '../results.js';

export const CreateVm = z
  .strictObject({
    vm: Name,
    template: TemplateReference.optional().describe('The default is "default".'),
    snapshot: Name.optional().describe('Fork this snapshot instead of a template.'),
    filesOnly: z
      .boolean()
      .optional()
      .describe('End the agent and every other process that the snapshot has, before any runs.'),
    deleteAfter,
    caller,
    ...OptionsInput.shape,
  })
  .refine(
    (body) => body.template === undefined || body.snapshot === undefined,
    'give "template" or "snapshot", not both',
  );
export type CreateVm = z.infer<typeof CreateVm>;

/** The gateway sets `caller` from the token, so no REST request may hold it. */
export const NewVm = z.strictObject(CreateVm.shape).omit({ caller: true });

export const vmCreate = declareCommand({
  subject: 'vm.create',
  summary: 'Start a VM from a template or a snapshot.',
  body: CreateVm,
  result: VmResult,
  events: ['vm.created', 'vm.restored', 'vm.unplaced', 'vm.failed'],
  lane: 'control',
  resources: ({ vm, template, snapshot, secrets, agents }) => [
    ...agentPolicy(agents),
    { kind: 'vmName', vm },
    { kind: 'snapshot', snapshot },
    { kind: 'newVm', vm, template, snapshot, secrets },
  ],
  rest: {
    id: 'createVm',
    tag: 'vms',
    endpoint: 'POST /v1/vms',
    scopes: ['manage'],
    body: NewVm,
    status: 201,
    response: RESPOND_WITH_VM,
  },
});
