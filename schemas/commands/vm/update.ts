import { z } from 'zod';
import { Name, TemplateReference } from '../../values/names.js';
import { OptionsInput } from '../../values/options.js';
import { declareCommand, RESPOND_WITH_VM } from '../declaration.js';
import { caller, deleteAfter } from '../fields.js';
import { agentPolicy } from '../resources.js';
import { VmResult } from '../results.js';

export const UpdateVm = z.strictObject({
  vm: Name,
  template: TemplateReference.optional().describe("Applies at the next wake, and keeps the VM's files."),
  deleteAfter,
  caller,
  ...OptionsInput.shape,
});

/** These fields change neither what a VM runs nor where it can send. Any other could expose the VM's secrets. */
const HARMLESS_FIELDS: string[] = [
  'vm',
  'labels',
  'keepalive',
  'checkpoint',
  'timeout',
  'maxAttempts',
  'memoryMib',
  'ttl',
  'deleteAfter',
  'keepSnapshots',
] satisfies (keyof typeof UpdateVm.shape)[];

export const vmUpdate = declareCommand({
  subject: 'vm.update',
  summary: "Change a VM's options, without waking it.",
  body: UpdateVm,
  result: VmResult,
  events: ['vm.updated'],
  lane: 'control',
  resources: (body) => {
    const { vm, secrets, template } = body;
    if (Object.keys(body).every((field) => HARMLESS_FIELDS.includes(field))) return [{ kind: 'vm', vm }];
    return [
      ...agentPolicy(body.agents),
      { kind: 'secrets', secrets },
      { kind: 'vmContents', vm },
      { kind: 'template', template },
    ];
  },
  rest: {
    id: 'updateVm',
    tag: 'vms',
    endpoint: 'PATCH /v1/vms/{vm}',
    scopes: ['manage'],
    body: UpdateVm.omit({ vm: true, caller: true }),
    response: RESPOND_WITH_VM,
  },
});
