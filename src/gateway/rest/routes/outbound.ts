// The routes for the dead letters of outbound deliveries. A target gets the events of all VMs, so only an admin may use them.
import { z } from 'zod';
import { CloudEvent } from '../../../../schemas/events/events.js';
import { OutboundLetter } from '../../../../schemas/records/gateway.js';
import { Name } from '../../../../schemas/values/names.js';
import { ADMIN_ONLY, route } from '../route.js';

export const OUTBOUND = [
  route('listOutboundLetters', 'GET /v1/outbound/letters', {
    ...ADMIN_ONLY,
    summary: 'List the outbound deliveries that were given up on, oldest first.',
    query: { vm: Name.optional().describe("Only this VM's.") },
    response: z.object({ letters: z.array(OutboundLetter) }),
    handle: async ({ client, query }) => ({ letters: await client.outboundLetters.list(query.vm) }),
  }),
  route('getOutboundLetter', 'GET /v1/outbound/letters/{vm}/{delivery}', {
    ...ADMIN_ONLY,
    summary: 'Read a dead outbound letter, with the event that its target was to get.',
    response: OutboundLetter.extend({ event: CloudEvent }),
    handle: ({ client, params }) => client.outboundLetters.read(params.vm, params.delivery),
  }),
  route('resendOutboundLetter', 'POST /v1/outbound/letters/{vm}/{delivery}/resend', {
    ...ADMIN_ONLY,
    mode: 'unrepeatable',
    summary: 'Try the delivery once more. The letter is deleted only if the target takes it.',
    handle: ({ client, params }) => client.outboundLetters.resend(params.vm, params.delivery),
  }),
  route('deleteOutboundLetter', 'DELETE /v1/outbound/letters/{vm}/{delivery}', {
    ...ADMIN_ONLY,
    summary: 'Delete a dead outbound letter.',
    handle: ({ client, params }) => client.outboundLetters.delete(params.vm, params.delivery),
  }),
];
