// The routes that run commands in a VM, and manage its background processes.
import { z } from 'zod';
import { Count, EncodingOfEvents, RunCommand, StartProcess } from '../../../../schemas/requests/rest.js';
import { OnProcess } from '../../../../schemas/commands/vm/process.js';
import { Process, Signal } from '../../../../schemas/guest/processes.js';
import { ExecOutput } from '../../../../schemas/commands/results.js';
import { OUTPUT_EVENTS, streamOutput } from '../command-output.js';
import { pathVmContents, route } from '../route.js';
import { lastEventId, RESUME_HEADER } from '../sse.js';

export const PROCESSES = [
  route({
    id: 'exec',
    endpoint: 'POST /v1/vms/{vm}/exec',
    scopes: ['exec'],
    mode: 'idempotent',
    summary:
      'Run a command, at most once. Any exit code is a success. A streamed one is killed if its client hangs up.',
    body: RunCommand,
    resources: pathVmContents,
    response: ExecOutput,
    handle: ({ client, params, body: { command, ...options }, requestOptions }) =>
      client.exec(params.vm, command, { ...options, ...requestOptions }),
    events: OUTPUT_EVENTS,
    stream: ({ vm, body: { command, stdin = '', encoding, ...options }, requestOptions }, send) =>
      streamOutput(send, encoding, (onData) =>
        vm.commands.start(command, {
          ...options,
          ...requestOptions,
          stdin: Buffer.from(stdin, encoding),
          onData,
        }),
      ),
  }),
  route({
    id: 'startProcess',
    endpoint: 'POST /v1/vms/{vm}/processes',
    scopes: ['exec'],
    mode: 'idempotent',
    summary: 'Leave a command running in the background. It sleeps and forks with the VM.',
    body: StartProcess,
    resources: pathVmContents,
    response: Process.pick({ id: true, pid: true }),
    status: 201,
    async handle({ vm, body: { command, id: chosen, stdin, encoding, ...options }, requestOptions }) {
      const { id, pid } = await vm.commands.run(command, {
        ...options,
        ...requestOptions,
        stdin: stdin === undefined ? undefined : Buffer.from(stdin, encoding),
        background: chosen ?? true,
      });
      return { id, pid };
    },
  }),
  route({
    id: 'listProcesses',
    endpoint: 'GET /v1/vms/{vm}/processes',
    scopes: ['exec'],
    mode: 'waits',
    summary: 'List the background processes. This wakes the VM.',
    resources: pathVmContents,
    response: z.object({ processes: z.array(Process) }),
    handle: async ({ vm, requestOptions }) => ({ processes: await vm.commands.list(requestOptions) }),
  }),
  route({
    id: 'attachProcess',
    endpoint: 'GET /v1/vms/{vm}/processes/{process}/output',
    scopes: ['exec'],
    summary:
      "Stream a process's kept output, and then the new, until it ends. It goes on if the client hangs up.",
    query: {
      from: Count.optional().describe('An offset in its output. The default is the oldest that is kept.'),
      encoding: EncodingOfEvents,
    },
    headers: RESUME_HEADER,
    resources: pathVmContents,
    events: OUTPUT_EVENTS,
    stream(call, send) {
      const { vm, params, query, requestOptions } = call;
      const from = lastEventId(call) ?? query.from;
      return streamOutput(send, query.encoding, (onData) =>
        vm.commands.connect(params.process, { ...requestOptions, from, onData }),
      );
    },
  }),
  route({
    id: 'signalProcess',
    endpoint: 'POST /v1/vms/{vm}/processes/{process}/signal',
    scopes: ['exec'],
    mode: 'idempotent',
    summary: "Signal a process's group.",
    body: z.strictObject({ signal: Signal }),
    resources: pathVmContents,
    response: Process,
    handle: ({ vm, params, body, requestOptions }) =>
      vm.commands.signal(params.process, body.signal, requestOptions),
  }),
  route({
    id: 'stopProcess',
    endpoint: 'DELETE /v1/vms/{vm}/processes/{process}',
    scopes: ['exec'],
    mode: 'idempotent',
    summary: 'Send a process SIGTERM, and after "grace" kill all that it started.',
    query: { grace: OnProcess.shape.grace },
    resources: pathVmContents,
    response: Process,
    handle: ({ vm, params, query, requestOptions }) =>
      vm.commands.stop(params.process, { ...query, ...requestOptions }),
  }),
];
