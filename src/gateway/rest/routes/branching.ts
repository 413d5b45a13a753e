// The routes that fork a VM and work with its forks. Most send several commands, so they are written by hand.
import { z } from 'zod';
import { agentPolicy } from '../../../../schemas/commands/resources.js';
import * as api from '../../../../schemas/requests/rest.js';
import type { Resource } from '../../../../schemas/commands/resources.js';
import { vmFork } from '../../../../schemas/commands/vm/fork.js';
import { promotionResources } from '../../../../schemas/commands/vm/promote.js';
import { ExecOutput, RestoredVm } from '../../../../schemas/commands/results.js';
import { STATUS } from '../../../../schemas/requests/status.js';
import { Fork, Vm } from '../../../../schemas/values/views.js';
import { CommandExitError } from '../../../client/index.js';
import { race } from '../race.js';
import { INSIDE_VM, pathVm, route, type RouteInput } from '../route.js';

const forkAndParent = ({ params: { vm } }: RouteInput<'{vm}'>): Resource[] => [
  { kind: 'vmContents', vm },
  { kind: 'parent', fork: vm },
];

export const BRANCHING = [
  route('forkVm', 'POST /v1/vms/{vm}/forks', {
    scopes: ['manage'],
    mode: 'idempotent',
    summary: "Start copies of a VM. One child's failure does not stop the others.",
    body: api.ForkVm,
    resources: ({ params, body }) => vmFork.resources({ ...body, ...params }),
    response: api.ForkResult,
    async handle({ vm, caller, body, requestOptions }) {
      const { snapshot, children } = await vm.fork({ ...body, ...requestOptions, caller });
      const views = children.map((child) =>
        child.ok ? { name: child.name, ok: child.ok } : { ...child, error: child.error.toJSON() },
      );
      return { snapshot, children: views };
    },
  }),
  route('listForks', 'GET /v1/vms/{vm}/forks', {
    scopes: ['read'],
    summary: "List a VM's forks, oldest first.",
    query: { scope: STATUS['status.fork.list'].request.shape.scope },
    resources: pathVm,
    response: z.object({ forks: z.array(Fork.extend({ parent: Vm.shape.parent })) }),
    handle: async ({ client, visibility, params, query }) => ({
      forks: (await client.listForks(params.vm, query))
        .filter(({ name }) => visibility.showsName(name))
        .map((fork) => visibility.hideParent(fork)),
    }),
  }),
  route('getTree', 'GET /v1/vms/{vm}/tree', {
    scopes: ['read'],
    summary: "Read a VM's whole family.",
    resources: pathVm,
    response: z.object({ roots: z.array(api.Tree) }),
    handle: async ({ vm, visibility }) => ({ roots: visibility.prune(await vm.tree()) }),
  }),
  route('promoteVm', 'POST /v1/vms/{vm}/promote', {
    scopes: ['manage'],
    mode: 'idempotent',
    summary:
      'Have the parent continue from this fork, and delete the forks of the same snapshot. Gives the parent, or 409 if that has changed since the fork.',
    body: api.Promotion,
    resources: ({ params, body }) => promotionResources({ fork: params.vm, keep: body.keep }),
    response: RestoredVm,
    handle: ({ vm, caller, body, requestOptions }) => vm.promote({ ...body, ...requestOptions, caller }),
  }),
  route('attempt', 'POST /v1/vms/{vm}/attempt', {
    scopes: ['exec', 'manage'],
    mode: 'unrepeatable',
    summary:
      'Run a command, and roll the VM back if it fails or its client hangs up. Attempts on one VM take turns.',
    body: api.RunCommand,
    resources: INSIDE_VM.resources,
    response: ExecOutput.extend({ rolledBack: z.boolean() }),
    async handle({ client, vm, authorize, params, body: { command, ...options }, requestOptions }) {
      let failedOutput: ExecOutput | undefined;
      try {
        return await vm.attempt(async () => {
          // The attempt may have waited minutes for its turn, in which the VM can have been given a secret.
          await authorize([{ kind: 'vmContents', vm: params.vm }]);
          const output = await client.exec(params.vm, command, { ...options, ...requestOptions });
          if (output.exitCode !== 0) throw new CommandExitError((failedOutput = output));
          return { ...output, rolledBack: false };
        });
      } catch (error) {
        if (failedOutput && error instanceof CommandExitError) return { ...failedOutput, rolledBack: true };
        throw error;
      }
    },
  }),
  route('race', 'POST /v1/vms/{vm}/race', {
    scopes: ['exec', 'manage'],
    mode: 'unrepeatable',
    summary: 'Run commands on forks, promote the best and delete them all. It ends if its client hangs up.',
    body: api.Race,
    resources: ({ params: { vm }, body }) => [
      { kind: 'vmContents', vm },
      { kind: 'forks', vm },
      { kind: 'secrets', secrets: body.options?.secrets },
      ...agentPolicy(body.options?.agents),
    ],
    response: api.RaceResult,
    handle: race,
    events: { verdict: api.Branch, result: api.RaceResult },
    async stream(call, send) {
      // If the client is gone, the request's signal stops the race, so a failed send is ignored.
      await send('result', await race(call, (branch) => void send('verdict', branch).catch(() => undefined)));
    },
  }),
  route('diffVm', 'POST /v1/vms/{vm}/diff', {
    scopes: ['exec'],
    mode: 'waits',
    summary: 'List what a fork has changed in a folder.',
    body: api.Diff,
    resources: forkAndParent,
    response: api.Changes,
    handle: async ({ vm, body: { folder, exclude }, requestOptions }) => ({
      changes: await vm.diff(folder, { exclude, ...requestOptions }),
    }),
  }),
  route('mergeVm', 'POST /v1/vms/{vm}/merge', {
    scopes: ['exec'],
    mode: 'waits',
    summary:
      'Apply a fork\'s changes in a folder to its parent, whole or not at all. A 409 lists the "conflicts".',
    body: api.Merge,
    resources: forkAndParent,
    response: api.Changes,
    async handle({ vm, body: { folder, resolve = {}, prefer, ...options }, requestOptions }) {
      const resolutions = new Map(Object.entries(resolve));
      const changes = await vm.merge(folder, {
        ...options,
        ...requestOptions,
        resolve: ({ path }) => resolutions.get(path) ?? prefer,
      });
      return { changes };
    },
  }),
];
