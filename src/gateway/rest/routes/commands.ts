import { z } from 'zod';
import { Count, EncodingOfEvents, RunCommand, StartProcess } from '../../../../schemas/requests/rest.js';
import { OnProcess } from '../../../../schemas/commands/table.js';
import { Process, Signal } from '../../../../schemas/guest/processes.js';
import { ExecOutput } from '../../../../schemas/commands/results.js';
import { OUTPUT_EVENTS, streamOutput } from '../output.js';
import { type Call, route } from '../route.js';
import { lastEventId, RESUMES } from '../sse.js';

export const COMMANDS = [
  route({
    id: 'exec',
    method: 'POST',
    path: '/v1/vms/{vm}/exec',
    scopes: ['exec'],
    kind: 'stored',
    summary:
      'Run a command, at most once. Any exit code is a success. A streamed one is killed if its client hangs up.',
    body: RunCommand,
    gives: ExecOutput,
    handle: (call) => exec(call),
    events: OUTPUT_EVENTS,
    stream: ({ client, params, body: { command, stdin = '', encoding, ...options }, asked }, send) =>
      streamOutput(send, encoding, (onData) =>
        client
          .vm(params.vm)
          .commands.start(command, { ...options, ...asked, stdin: Buffer.from(stdin, encoding), onData }),
      ),
  }),
  route({
    id: 'startProcess',
    method: 'POST',
    path: '/v1/vms/{vm}/processes',
    scopes: ['exec'],
    kind: 'stored',
    summary: 'Leave a command running in the background. It sleeps and forks with the VM.',
    body: StartProcess,
    gives: Process.pick({ id: true, pid: true }),
    status: 201,
    async handle({ client, params, body: { command, id: chosen, stdin, encoding, ...options }, asked }) {
      const { id, pid } = await client.vm(params.vm).commands.run(command, {
        ...options,
        ...asked,
        stdin: stdin === undefined ? undefined : Buffer.from(stdin, encoding),
        background: chosen ?? true,
      });
      return { id, pid };
    },
  }),
  route({
    id: 'listProcesses',
    method: 'GET',
    path: '/v1/vms/{vm}/processes',
    scopes: ['exec'],
    kind: 'waits',
    summary: 'List the background processes. This wakes the VM.',
    gives: z.object({ processes: z.array(Process) }),
    handle: async ({ client, params, asked }) => ({
      processes: await client.vm(params.vm).commands.list(asked),
    }),
  }),
  route({
    id: 'attachProcess',
    method: 'GET',
    path: '/v1/vms/{vm}/processes/{process}/output',
    scopes: ['exec'],
    summary:
      "Stream a process's kept output, and then the new, until it ends. It goes on if the client hangs up.",
    query: {
      from: Count.optional().describe('An offset in its output. The default is the oldest that is kept.'),
      encoding: EncodingOfEvents,
    },
    headers: RESUMES,
    events: OUTPUT_EVENTS,
    stream(call, send) {
      const { client, params, query, asked } = call;
      const from = lastEventId(call) ?? query.from;
      return streamOutput(send, query.encoding, (onData) =>
        client.vm(params.vm).commands.connect(params.process, { ...asked, from, onData }),
      );
    },
  }),
  route({
    id: 'signalProcess',
    method: 'POST',
    path: '/v1/vms/{vm}/processes/{process}/signal',
    scopes: ['exec'],
    kind: 'stored',
    summary: "Signal a process's group.",
    body: z.strictObject({ signal: Signal }),
    gives: Process,
    handle: ({ client, params, body, asked }) =>
      client.vm(params.vm).commands.signal(params.process, body.signal, asked),
  }),
  route({
    id: 'stopProcess',
    method: 'DELETE',
    path: '/v1/vms/{vm}/processes/{process}',
    scopes: ['exec'],
    kind: 'stored',
    summary: 'Send a process SIGTERM, and after "grace" kill all that it started.',
    query: { grace: OnProcess.shape.grace },
    gives: Process,
    handle: ({ client, params, query, asked }) =>
      client.vm(params.vm).commands.stop(params.process, { ...query, ...asked }),
  }),
];

export function exec({
  client,
  params,
  body: { command, ...options },
  asked,
}: Call<'{vm}', unknown, RunCommand>): Promise<ExecOutput> {
  return client.exec(params.vm, command, { ...options, ...asked });
}
