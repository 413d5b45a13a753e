import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { Answer, Chunk, EncodingOfEvents, SignalledVm } from '../../../../schemas/requests/rest.js';
import { CancelMessage, SendSignal } from '../../../../schemas/commands/table.js';
import { TorporError } from '../../../../schemas/errors.js';
import { HEADER } from '../../../../schemas/values/headers.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { Name, TemplateReference } from '../../../../schemas/values/names.js';
import { quote } from '../../../../schemas/parsing/parse.js';
import type { PostOptions, Reply } from '../../../client/index.js';
import { readWhole } from '../body.js';
import { INERT } from '../outlet.js';
import { type Call, route } from '../route.js';

/** Only these reach the agent, as any other header may hold a credential. */
const FOR_THE_AGENT = 'torpor-header-';
const RESERVED = /^$|^(torpor-|nats-|traceparent$)/;

const Origin = z.object({
  template: TemplateReference.optional().describe('Creates the VM if it does not exist. Needs "manage".'),
  snapshot: Name.optional().describe('The same, from a snapshot.'),
});
const Posted = z.object({ id: Name });
const SignalBody = SendSignal.omit({ vm: true });

export const MESSAGES = [
  route({
    id: 'sendMessage',
    method: 'POST',
    path: '/v1/vms/{vm}/messages',
    scopes: ['send'],
    kind: 'stored',
    summary:
      "Send a message, and wait for the agent's answer. A header Torpor-Header-NAME reaches it as NAME.",
    query: { ...Origin.shape, encoding: EncodingOfEvents },
    takesBytes: LIMITS.largeMessageBytes,
    givesBytes: true,
    async handle(call) {
      sendReply(call.reply, await call.client.send(call.params.vm, ...(await messageOf(call))));
    },
    events: { chunk: Chunk, reply: Answer },
    async stream(call, send) {
      const encode = (data: Uint8Array): string => Buffer.from(data).toString(call.query.encoding);
      const [message, options] = await messageOf(call);
      const { id, data, contentType, generation, attempt } = await call.client.send(call.params.vm, message, {
        ...options,
        onChunk: (chunk) =>
          send('chunk', { index: chunk.index, attempt: chunk.attempt, data: encode(chunk.data) }),
      });
      await send('reply', { id, data: encode(data), contentType, generation, attempt });
    },
  }),
  route({
    id: 'postMessage',
    method: 'POST',
    path: '/v1/vms/{vm}/inbox',
    scopes: ['send'],
    kind: 'stored',
    summary: 'Send a message, and return as soon as the bus has it. "Location" is where its answer will be.',
    query: Origin.shape,
    takesBytes: LIMITS.largeMessageBytes,
    gives: Posted,
    status: 202,
    async handle(call) {
      const id = await call.client.post(call.params.vm, ...(await messageOf(call)));
      call.reply.header('Location', `/v1/vms/${call.params.vm}/replies/${id}`);
      return { id };
    },
  }),
  route({
    id: 'getReply',
    method: 'GET',
    path: '/v1/vms/{vm}/replies/{message}',
    scopes: ['send'],
    kind: 'waits',
    summary: 'Wait for the answer to a message of the last seven days.',
    givesBytes: true,
    async handle({ client, params, reply, asked }) {
      sendReply(reply, await client.reply(params.vm, params.message, asked));
    },
  }),
  route({
    id: 'sendSignal',
    method: 'POST',
    path: '/v1/vms/{vm}/signals',
    scopes: ['send'],
    kind: 'stored',
    summary: "End one wait of the agent's on that key, now or when it comes.",
    body: SignalBody,
    gives: SignalledVm,
    handle: ({ client, params, body, asked }) => client.signal(params.vm, body.key, body.data, asked),
  }),
  route({
    id: 'cancelMessage',
    method: 'POST',
    path: '/v1/vms/{vm}/cancel',
    scopes: ['send'],
    kind: 'stored',
    summary: 'Interrupt the message in progress, or drop a queued one.',
    body: z.strictObject({
      message: z
        .string()
        .min(1)
        .optional()
        .describe(CancelMessage.shape.id.description ?? ''),
    }),
    gives: z.object({ message: Name.nullable().describe('The id that was cancelled.') }),
    handle: async ({ client, params, body, asked }) => ({
      message: await client.cancel(params.vm, { ...body, ...asked }),
    }),
  }),
];

async function messageOf(call: Call<'{vm}', z.infer<typeof Origin>>): Promise<[Buffer, PostOptions]> {
  const { template, snapshot } = call.query;
  if ((template ?? snapshot) !== undefined) call.need('manage');
  await call.reach.assertSnapshot(snapshot);
  const headers = agentHeaders(call.request.headers);
  const message = await readWhole(call, LIMITS.largeMessageBytes);
  const origin = await call.secrets.checkMessage(call.params.vm, { template, snapshot });
  return [message, { ...call.asked, ...origin, headers }];
}

function agentHeaders(given: NodeJS.Dict<string | string[]>): Record<string, string> {
  const headers = new Map<string, string>();
  for (const [name, value] of Object.entries(given)) {
    if (name === 'content-type') headers.set(HEADER.contentType, String(value));
    else if (name.startsWith(FOR_THE_AGENT)) headers.set(name.slice(FOR_THE_AGENT.length), String(value));
    else if (/^torpor-(id|template|snapshot)$/.test(name))
      throw new TorporError(
        'invalid_request',
        `The header ${name} is for the bus. Here, use Idempotency-Key, or "template" or "snapshot" in the query.`,
      );
  }
  const reserved = [...headers.keys()].find((name) => RESERVED.test(name));
  if (reserved !== undefined)
    throw new TorporError(
      'invalid_request',
      `The header ${quote(reserved)} cannot be set for the agent. Use another name.`,
    );
  return Object.fromEntries(headers);
}

function sendReply(reply: FastifyReply, { id, data, contentType, generation, attempt }: Reply): void {
  void reply
    .headers({
      ...INERT,
      [HEADER.id]: id,
      [HEADER.generation]: generation.token,
      [HEADER.generationCounter]: generation.counter,
      [HEADER.attempt]: attempt,
    })
    .type(typeOfBytes(contentType))
    .send(Buffer.from(data));
}

/** The type comes from a guest or a sender, and may not be fit for a header. */
export function typeOfBytes(given: string | undefined): string {
  return given !== undefined && /^[\w.+-]+\/[ -~]{1,200}$/.test(given) ? given : 'application/octet-stream';
}
