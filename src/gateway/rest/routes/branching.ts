import { z } from 'zod';
import {
  Branch,
  Changes,
  Diff,
  Forked,
  ForkVm,
  Merge,
  Promotion,
  Race,
  Raced,
  RestoredVm,
  RunCommand,
  Tree,
} from '../../../../schemas/requests/rest.js';
import { Verdict } from '../../../../schemas/commands/table.js';
import { ExecOutput } from '../../../../schemas/commands/results.js';
import { STATUS } from '../../../../schemas/requests/status.js';
import { Fork, Vm } from '../../../../schemas/values/views.js';
import { CommandExitError } from '../../../client/index.js';
import { race } from '../race.js';
import { route } from '../route.js';
import { exec } from './commands.js';

export const BRANCHING = [
  route({
    id: 'forkVm',
    method: 'POST',
    path: '/v1/vms/{vm}/forks',
    scopes: ['manage'],
    kind: 'stored',
    summary: "Start copies of a VM. One child's failure does not stop the others.",
    body: ForkVm,
    gives: Forked,
    async handle({ client, reach, secrets, caller, params, body, asked }) {
      reach.assertForks(params.vm, body.names);
      secrets.assertNamed(body.secrets);
      await secrets.assertVm(params.vm);
      const { snapshot, children } = await client.vm(params.vm).fork({ ...body, ...asked, caller });
      return {
        snapshot,
        children: children.map((child) =>
          child.ok ? { name: child.name, ok: child.ok } : { ...child, error: child.error.toJSON() },
        ),
      };
    },
  }),
  route({
    id: 'listForks',
    method: 'GET',
    path: '/v1/vms/{vm}/forks',
    scopes: ['read'],
    summary: "List a VM's forks, oldest first.",
    query: { scope: STATUS['status.fork.list'].request.shape.scope },
    gives: z.object({ forks: z.array(Fork.extend({ parent: Vm.shape.parent })) }),
    handle: async ({ client, reach, params, query }) => ({
      forks: (await client.listForks(params.vm, query))
        .filter(({ name }) => reach.has(name))
        .map((fork) => reach.hideParent(fork)),
    }),
  }),
  route({
    id: 'getTree',
    method: 'GET',
    path: '/v1/vms/{vm}/tree',
    scopes: ['read'],
    summary: "Read a VM's whole family.",
    gives: z.object({ roots: z.array(Tree) }),
    handle: async ({ client, reach, params }) => ({ roots: reach.prune(await client.vm(params.vm).tree()) }),
  }),
  route({
    id: 'promoteVm',
    method: 'POST',
    path: '/v1/vms/{vm}/promote',
    scopes: ['manage'],
    kind: 'stored',
    summary:
      'Have the parent continue from this fork, and delete the forks of the same snapshot. Gives the parent, or 409 if that has changed since the fork.',
    body: Promotion,
    gives: RestoredVm,
    async handle({ client, reach, secrets, caller, params, body, asked }) {
      await reach.assertParent(params.vm, { withSiblings: !body.keep });
      await secrets.assertForkAndParent(params.vm);
      return client.vm(params.vm).promote({ ...body, ...asked, caller });
    },
  }),
  route({
    id: 'attempt',
    method: 'POST',
    path: '/v1/vms/{vm}/attempt',
    scopes: ['exec', 'manage'],
    kind: 'once',
    summary:
      'Run a command, and roll the VM back if it fails or its client hangs up. Attempts on one VM take turns.',
    body: RunCommand,
    gives: ExecOutput.extend({ rolledBack: z.boolean() }),
    async handle(call) {
      let failed: ExecOutput | undefined;
      try {
        return await call.client.vm(call.params.vm).attempt(async () => {
          // It may have waited minutes for its turn.
          await call.secrets.assertVm(call.params.vm);
          const output = await exec(call);
          if (output.exitCode !== 0) throw new CommandExitError((failed = output));
          return { ...output, rolledBack: false };
        });
      } catch (error) {
        if (failed && error instanceof CommandExitError) return { ...failed, rolledBack: true };
        throw error;
      }
    },
  }),
  route({
    id: 'race',
    method: 'POST',
    path: '/v1/vms/{vm}/race',
    scopes: ['exec', 'manage'],
    kind: 'once',
    summary: 'Run commands on forks, promote the best and delete them all. It ends if its client hangs up.',
    body: Race,
    gives: Raced,
    handle: (call) => race(call),
    events: { verdict: Branch, result: Raced },
    async stream(call, send) {
      // If the client is gone, the race hears of it by its signal.
      await send('result', await race(call, (branch) => void send('verdict', branch).catch(() => undefined)));
    },
  }),
  route({
    id: 'judgeVm',
    method: 'POST',
    path: '/v1/vms/{vm}/judge',
    scopes: ['manage'],
    kind: 'stored',
    summary: "Put a verdict in a branch's events, without waking it.",
    body: z.strictObject(Verdict.shape),
    gives: Vm,
    handle: ({ client, params, body, asked }) => client.judge(params.vm, { ...body, ...asked }),
  }),
  route({
    id: 'diffVm',
    method: 'POST',
    path: '/v1/vms/{vm}/diff',
    scopes: ['exec'],
    kind: 'waits',
    summary: 'List what a fork has changed in a folder.',
    body: Diff,
    gives: Changes,
    async handle({ client, reach, secrets, params, body: { folder, exclude }, asked }) {
      await reach.assertParent(params.vm);
      await secrets.assertForkAndParent(params.vm);
      return { changes: await client.vm(params.vm).diff(folder, { exclude, ...asked }) };
    },
  }),
  route({
    id: 'mergeVm',
    method: 'POST',
    path: '/v1/vms/{vm}/merge',
    scopes: ['exec'],
    kind: 'waits',
    summary: 'Apply that to its parent, whole or not at all. A 409 lists the "conflicts".',
    body: Merge,
    gives: Changes,
    async handle({
      client,
      reach,
      secrets,
      params,
      body: { folder, resolve = {}, prefer, ...options },
      asked,
    }) {
      await reach.assertParent(params.vm);
      await secrets.assertForkAndParent(params.vm);
      const resolutions = new Map(Object.entries(resolve));
      const changes = await client
        .vm(params.vm)
        .merge(folder, { ...options, ...asked, resolve: ({ path }) => resolutions.get(path) ?? prefer });
      return { changes };
    },
  }),
];
