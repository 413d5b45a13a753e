// The routes for the dead letters of outbound deliveries. A target gets the events of all VMs, so only an admin may use them.
import { z } from 'zod';
import { CloudEvent } from '../../../../schemas/events/events.js';
import { OutboundLetter } from '../../../../schemas/records/gateway.js';
import { Name } from '../../../../schemas/values/names.js';
import { FLEET_WIDE, route } from '../route.js';

export const OUTBOUND = [
  route({
    id: 'listOutboundLetters',
    endpoint: 'GET /v1/outbound/letters',
    scopes: ['admin'],
    ...FLEET_WIDE,
    summary: 'List the outbound deliveries that were given up on, oldest first.',
    query: { vm: Name.optional().describe("Only this VM's.") },
    response: z.object({ letters: z.array(OutboundLetter) }),
    handle: async ({ client, query }) => ({ letters: await client.outboundLetters.list(query.vm) }),
  }),
  route({
    id: 'getOutboundLetter',
    endpoint: 'GET /v1/outbound/letters/{vm}/{delivery}',
    scopes: ['admin'],
    ...FLEET_WIDE,
    summary: 'Read a dead outbound letter, with the event that its target was to get.',
    response: OutboundLetter.extend({ event: CloudEvent }),
    handle: ({ client, params }) => client.outboundLetters.read(params.vm, params.delivery),
  }),
  route({
    id: 'resendOutboundLetter',
    endpoint: 'POST /v1/outbound/letters/{vm}/{delivery}/resend',
    scopes: ['admin'],
    ...FLEET_WIDE,
    mode: 'unrepeatable',
    summary: 'Try the delivery once more. The letter is deleted only if the target takes it.',
    handle: ({ client, params }) => client.outboundLetters.resend(params.vm, params.delivery),
  }),
  route({
    id: 'deleteOutboundLetter',
    endpoint: 'DELETE /v1/outbound/letters/{vm}/{delivery}',
    scopes: ['admin'],
    ...FLEET_WIDE,
    summary: 'Delete a dead outbound letter.',
    handle: ({ client, params }) => client.outboundLetters.delete(params.vm, params.delivery),
  }),
];
