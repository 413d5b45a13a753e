import { z } from 'zod';
import { Wait } from '../../../schemas/requests/rest.js';
import { CreateVm, SendSignal } from '../../../schemas/commands/table.js';
import { Name } from '../../../schemas/values/names.js';
import { PageRequest } from '../../../schemas/requests/status.js';
import { Excerpt } from './excerpt.js';
import { briefOf, MOST_ITEMS, tool } from './tool.js';

/** A model does not choose a VM's secrets, or open its network. Templates do. */
const { template, snapshot, command, env, cwd, memoryMib, ttl } = CreateVm.shape;

export const VM_TOOLS = [
  tool({
    name: 'create_vm',
    effect: 'adds',
    checks: 'name',
    description: 'Start a Linux VM. The default template has node, python3, git and curl.',
    input: { vm: Name.describe('Its name.'), template, snapshot, command, env, cwd, memoryMib, ttl },
    async run({ vm, ...options }, { client, reach, secrets, caller, own, signal }) {
      await reach.assertSnapshot(options.snapshot);
      const template = await secrets.checkCreate(vm, options);
      const created = await client.create(vm, {
        ...options,
        template,
        caller,
        id: own?.newCreateId(),
        signal,
      });
      await own?.addCreated(client, created);
      return briefOf(created);
    },
  }),
  tool({
    name: 'list_vms',
    effect: 'reads',
    description: 'List the VMs. One that is hibernated wakes by itself when it is used.',
    input: { after: PageRequest.shape.after },
    async run({ after }, { reach, signal }) {
      const { vms, next } = await reach.listPage({ after, limit: MOST_ITEMS }, signal);
      return { vms: vms.map(briefOf), next };
    },
  }),
  tool({
    name: 'send',
    effect: 'destroys',
    checks: 'vm',
    description: 'Send a message to the agent that runs in a VM, and wait for its answer.',
    input: {
      vm: Name,
      message: z.string(),
      id: z.string().min(1).max(255).optional().describe('A repeat with the same id gets the first answer.'),
      wait: Wait.optional(),
    },
    async run({ vm, message, ...options }, { client, signal }) {
      const { id, data } = await client.send(vm, message, { ...options, signal });
      const answer = new Excerpt().add(data);
      return { id, reply: answer.text(), truncated: answer.isCut };
    },
  }),
  tool({
    name: 'signal',
    effect: 'destroys',
    checks: 'vm',
    description:
      'End the wait of the agent in a VM for a key. If "wasWaiting" is false, nothing was waiting, and the signal is stored for the next wait on that key.',
    input: SendSignal.shape,
    async run({ vm, key, data }, { client, signal }) {
      const { wasWaiting } = await client.signal(vm, key, data, { signal });
      return { wasWaiting };
    },
  }),
  tool({
    name: 'delete_vm',
    effect: 'destroys',
    checks: 'vm',
    description: 'Delete a VM with its files. Its snapshots stay.',
    input: { vm: Name },
    run: async ({ vm }, { client, reach, signal }) =>
      briefOf(reach.hideParent(await client.delete(vm, { signal }))),
  }),
];
