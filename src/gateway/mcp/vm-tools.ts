// The MCP tools that create, list, message and delete VMs.
import { z } from 'zod';
import { IdempotencyKey, Wait } from '../../../schemas/requests/rest.js';
import { CreateVm, vmCreate } from '../../../schemas/commands/vm/create.js';
import { vmDelete } from '../../../schemas/commands/vm/delete.js';
import { SendSignal, vmSignal } from '../../../schemas/commands/vm/signal.js';
import { Name } from '../../../schemas/values/names.js';
import { PageRequest } from '../../../schemas/requests/status.js';
import { Excerpt } from './excerpt.js';
import { briefOf, MAX_ITEMS, tool } from './tool.js';

/** The options for secrets and the network are left out, so that a model cannot set them. A template can. */
const { template, snapshot, command, http, env, cwd, memoryMib, ttl } = CreateVm.shape;

export const VM_TOOLS = [
  tool('create_vm', {
    effect: 'adds',
    description: 'Start a Linux VM. The default template has node, python3, git and curl.',
    input: { vm: Name.describe('Its name.'), template, snapshot, command, http, env, cwd, memoryMib, ttl },
    resources: (input) => vmCreate.resources(input),
    async run({ vm, ...options }, { client, principal: { caller }, ownVms, source, signal }) {
      const id = ownVms?.newCreateId();
      const created = await client.create(vm, { ...options, ...source, caller, id, signal });
      await ownVms?.addCreated(client, created);
      return briefOf(created);
    },
  }),
  tool('list_vms', {
    effect: 'reads',
    description: 'List the VMs. One that is hibernated wakes by itself when it is used.',
    input: { after: PageRequest.shape.after },
    resources: () => [{ kind: 'listing' }],
    async run({ after }, { visibility, signal }) {
      const { vms, next } = await visibility.listVms({ after, limit: MAX_ITEMS }, signal);
      return { vms: vms.map(briefOf), next };
    },
  }),
  tool('send', {
    effect: 'destroys',
    description: 'Send a message to the agent that runs in a VM, and wait for its answer.',
    input: {
      vm: Name,
      message: z.string(),
      id: IdempotencyKey.optional().describe('A repeat with the same id gets the first answer.'),
      wait: Wait.optional(),
    },
    resources: ({ vm }) => [{ kind: 'vm', vm }],
    async run({ vm, message, ...options }, { client, signal }) {
      const { id, data } = await client.send(vm, message, { ...options, signal });
      const answer = new Excerpt().add(data);
      return { id, reply: answer.text(), truncated: answer.isCut };
    },
  }),
  tool('signal', {
    effect: 'destroys',
    description:
      'End the wait of the agent in a VM for a key. If "wasWaiting" is false, nothing was waiting, and the signal is stored for the next wait on that key.',
    input: SendSignal.shape,
    resources: (input) => vmSignal.resources(input),
    async run({ vm, key, data }, { client, signal }) {
      const { wasWaiting } = await client.signal(vm, key, data, { signal });
      return { wasWaiting };
    },
  }),
  tool('delete_vm', {
    effect: 'destroys',
    description: 'Delete a VM with its files. Its snapshots stay.',
    input: { vm: Name },
    resources: (input) => vmDelete.resources(input),
    run: async ({ vm }, { client, visibility, signal }) =>
      briefOf(visibility.hideParent(await client.delete(vm, { signal }))),
  }),
];
