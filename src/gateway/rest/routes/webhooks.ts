// The routes for the log of webhook deliveries. An entry can be about any VM or about none, so only an admin may use them.
import { z } from 'zod';
import { TorporError } from '../../../../schemas/errors.js';
import { DeliveryOutcome, EntryKey, Routing } from '../../../../schemas/records/webhook-log.js';
import {
  WEBHOOK_LOG_LIMITS,
  WebhookAnswer,
  WebhookDelivery,
} from '../../../../schemas/records/webhook-log.js';
import { Count } from '../../../../schemas/requests/rest.js';
import { Name } from '../../../../schemas/values/names.js';
import { ADMIN_ONLY, route } from '../route.js';
import { sendUntrusted } from '../streamed-response.js';

const { listed, listedByDefault } = WEBHOOK_LOG_LIMITS;
const hook = Name.optional().describe("Only this webhook's.");

const Details = WebhookDelivery.extend({
  hasPayload: z.boolean().describe('Whether the payload is still kept, which a replay needs.'),
  laterAnswer: WebhookAnswer.optional().describe('How the last try ended, if the message was tried again.'),
  reply: z.object({ base64: z.string(), contentType: z.string().optional() }).optional(),
});

export const WEBHOOKS = [
  route('listWebhookDeliveries', 'GET /v1/webhooks/deliveries', {
    ...ADMIN_ONLY,
    summary: 'List the requests that webhooks have received, newest first.',
    query: {
      hook,
      id: z.string().min(1).optional().describe("The provider's own id."),
      outcome: DeliveryOutcome.optional(),
      since: z.string().max(64).optional().describe('A time, or how long ago, such as "2h".'),
      before: EntryKey.optional().describe('For the next page, the "entry" of the last delivery.'),
      limit: Count.min(1).max(listed).optional().describe(`The default is ${listedByDefault}.`),
    },
    response: z.object({ deliveries: z.array(WebhookDelivery) }),
    handle: async ({ client, query }) => ({ deliveries: await client.webhooks.list(query) }),
  }),
  route('getWebhookDelivery', 'GET /v1/webhooks/deliveries/{entry}', {
    ...ADMIN_ONLY,
    summary: "Read a delivery, with the agent's reply.",
    query: { hook },
    response: Details,
    async handle({ client, params, query }) {
      const { payload, reply, ...delivery } = await client.webhooks.read(params.entry, query);
      return {
        ...delivery,
        hasPayload: payload !== undefined,
        reply: reply && {
          base64: Buffer.from(reply.data).toString('base64'),
          contentType: reply.contentType,
        },
      };
    },
  }),
  route('readWebhookPayload', 'GET /v1/webhooks/deliveries/{entry}/payload', {
    ...ADMIN_ONLY,
    summary: "Read a delivery's event, as an agent gets it.",
    query: { hook },
    sendsBytes: true,
    async handle({ client, params, query, reply }) {
      const { entry, payload } = await client.webhooks.read(params.entry, query);
      const message = `The log has no payload for the entry ${entry}. Look for it at the provider.`;
      if (!payload) throw new TorporError('not_found', message);
      sendUntrusted(reply, payload, 'application/json');
    },
  }),
  route('replayWebhookDelivery', 'POST /v1/webhooks/deliveries/{entry}/replay', {
    ...ADMIN_ONLY,
    mode: 'unrepeatable',
    summary: "Send a delivery's event through the present routes again.",
    query: { hook },
    response: Routing,
    handle: ({ client, params, query }) => client.webhooks.replay(params.entry, query),
  }),
];
