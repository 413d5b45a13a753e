// The dead letters of outbound deliveries. A target gets the events of all VMs, so these are for an admin.
import { z } from 'zod';
import { CloudEvent } from '../../../../schemas/events/events.js';
import { OutboundLetter } from '../../../../schemas/records/gateway.js';
import { Name } from '../../../../schemas/values/names.js';
import { route } from '../route.js';

export const OUTBOUND = [
  route({
    id: 'listOutboundLetters',
    method: 'GET',
    path: '/v1/outbound/letters',
    scopes: ['admin'],
    isFleetWide: true,
    summary: 'List the outbound deliveries that were given up on, oldest first.',
    query: { vm: Name.optional().describe("Only this VM's.") },
    gives: z.object({ letters: z.array(OutboundLetter) }),
    handle: async ({ client, query }) => ({ letters: await client.outboundLetters.list(query.vm) }),
  }),
  route({
    id: 'getOutboundLetter',
    method: 'GET',
    path: '/v1/outbound/letters/{vm}/{delivery}',
    scopes: ['admin'],
    isFleetWide: true,
    summary: 'Read one, with the event that its target was to get.',
    gives: OutboundLetter.extend({ event: CloudEvent }),
    handle: ({ client, params }) => client.outboundLetters.read(params.vm, params.delivery),
  }),
  route({
    id: 'resendOutboundLetter',
    method: 'POST',
    path: '/v1/outbound/letters/{vm}/{delivery}/resend',
    scopes: ['admin'],
    isFleetWide: true,
    kind: 'once',
    summary: 'Try the delivery once more. The letter is deleted only if the target takes it.',
    handle: ({ client, params }) => client.outboundLetters.resend(params.vm, params.delivery),
  }),
  route({
    id: 'deleteOutboundLetter',
    method: 'DELETE',
    path: '/v1/outbound/letters/{vm}/{delivery}',
    scopes: ['admin'],
    isFleetWide: true,
    summary: 'Delete one.',
    handle: ({ client, params }) => client.outboundLetters.delete(params.vm, params.delivery),
  }),
];
