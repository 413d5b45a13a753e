// The routes that send messages to a VM's agent, wait for its answers, and cancel messages.
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { Answer, Chunk, EncodingOfEvents } from '../../../../schemas/requests/rest.js';
import type { Resource } from '../../../../schemas/commands/resources.js';
import { vmCancel } from '../../../../schemas/commands/vm/cancel.js';
import { TorporError } from '../../../../schemas/errors.js';
import { HEADER } from '../../../../schemas/values/headers.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { Name, TemplateReference } from '../../../../schemas/values/names.js';
import { quote } from '../../../../schemas/parsing/parse.js';
import type { PostOptions, Reply } from '../../../client/index.js';
import { readWhole } from '../body.js';
import { sendUntrusted } from '../streamed-response.js';
import { pathVm, route, type RouteCall, type RouteInput } from '../route.js';

/** Only Content-Type and the headers with this prefix reach the agent, as any other may hold a credential. */
const AGENT_HEADER_PREFIX = 'torpor-header-';
const RESERVED_HEADER = /^$|^(torpor-|nats-|traceparent$)/;

const SourceQuery = z.object({
  template: TemplateReference.optional().describe('Creates a missing VM from it. Needs "manage".'),
  snapshot: Name.optional().describe('Creates a missing VM from it. Needs "manage".'),
});
type SourceQuery = z.infer<typeof SourceQuery>;

export const MESSAGES = [
  route('sendMessage', 'POST /v1/vms/{vm}/messages', {
    scopes: ['send'],
    mode: 'idempotent',
    summary:
      "Send a message, and wait for the agent's answer. A header Torpor-Header-NAME reaches it as NAME.",
    query: { ...SourceQuery.shape, encoding: EncodingOfEvents },
    maxRawBodyBytes: LIMITS.largeMessageBytes,
    resources: messageResources,
    sendsBytes: true,
    async handle(call) {
      sendReply(call.reply, await call.client.send(call.params.vm, ...(await readMessage(call))));
    },
    events: { chunk: Chunk, reply: Answer },
    async stream(call, send) {
      const encode = (data: Uint8Array): string => Buffer.from(data).toString(call.query.encoding);
      const [message, options] = await readMessage(call);
      const { id, data, contentType, generation, attempt } = await call.client.send(call.params.vm, message, {
        ...options,
        onChunk: (chunk) =>
          send('chunk', { index: chunk.index, attempt: chunk.attempt, data: encode(chunk.data) }),
      });
      await send('reply', { id, data: encode(data), contentType, generation, attempt });
    },
  }),
  route('postMessage', 'POST /v1/vms/{vm}/inbox', {
    scopes: ['send'],
    mode: 'idempotent',
    summary: 'Send a message, and return as soon as the bus has it. "Location" is where its answer will be.',
    query: SourceQuery.shape,
    maxRawBodyBytes: LIMITS.largeMessageBytes,
    resources: messageResources,
    response: z.object({ id: Name }),
    status: 202,
    async handle(call) {
      const id = await call.client.post(call.params.vm, ...(await readMessage(call)));
      call.reply.header('Location', `/v1/vms/${call.params.vm}/replies/${id}`);
      return { id };
    },
  }),
  route('getReply', 'GET /v1/vms/{vm}/replies/{message}', {
    scopes: ['send'],
    mode: 'waits',
    summary: 'Wait for the answer to a message of the last seven days.',
    resources: pathVm,
    sendsBytes: true,
    async handle({ client, params, reply, requestOptions }) {
      sendReply(reply, await client.reply(params.vm, params.message, requestOptions));
    },
  }),
  route('cancelMessage', 'POST /v1/vms/{vm}/cancel', {
    scopes: ['send'],
    mode: 'idempotent',
    summary: vmCancel.summary,
    body: z.strictObject({
      message: z
        .string()
        .min(1)
        .optional()
        .describe('Its id or Idempotency-Key. The default is the oldest with no answer.'),
    }),
    resources: ({ params }) => vmCancel.resources(params),
    response: z.object({ message: Name.nullable().describe('The id that was cancelled.') }),
    handle: async ({ client, params, body, requestOptions }) => ({
      message: await client.cancel(params.vm, { ...body, ...requestOptions }),
    }),
  }),
];

function messageResources({ params: { vm }, query }: RouteInput<'{vm}', SourceQuery>): Resource[] {
  if ((query.template ?? query.snapshot) === undefined) return [{ kind: 'vm', vm }];
  return [
    { kind: 'scope', scope: 'manage' },
    { kind: 'vmName', vm },
    { kind: 'snapshot', snapshot: query.snapshot },
  ];
}

async function readMessage(call: RouteCall<'{vm}', SourceQuery>): Promise<[Buffer, PostOptions]> {
  const { template, snapshot } = call.query;
  const headers = agentHeaders(call.request.headers);
  const message = await readWhole(call, LIMITS.largeMessageBytes);
  // Secrets are checked after the body is read, or a slow sender could hold the request until the check is out of date.
  const source = await call.authorize([{ kind: 'messageSource', vm: call.params.vm, template, snapshot }]);
  return [message, { ...call.requestOptions, ...source, headers }];
}

function agentHeaders(received: NodeJS.Dict<string | string[]>): Record<string, string> {
  const headers = new Map<string, string>();
  for (const [name, value] of Object.entries(received)) {
    if (name === 'content-type') headers.set(HEADER.contentType, String(value));
    else if (name.startsWith(AGENT_HEADER_PREFIX))
      headers.set(name.slice(AGENT_HEADER_PREFIX.length), String(value));
    else if (/^torpor-(id|template|snapshot)$/.test(name))
      throw new TorporError(
        'invalid_request',
        `The header ${name} is for the bus. Here, use Idempotency-Key, or "template" or "snapshot" in the query.`,
      );
  }
  const reserved = [...headers.keys()].find((name) => RESERVED_HEADER.test(name));
  if (reserved === undefined) return Object.fromEntries(headers);
  const message = `The header ${quote(reserved)} cannot be set for the agent. Use another name.`;
  throw new TorporError('invalid_request', message);
}

function sendReply(reply: FastifyReply, { id, data, contentType, generation, attempt }: Reply): void {
  reply.headers({
    [HEADER.id]: id,
    [HEADER.generation]: generation.token,
    [HEADER.generationCounter]: generation.counter,
    [HEADER.attempt]: attempt,
  });
  sendUntrusted(reply, data, contentType);
}
