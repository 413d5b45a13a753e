// Serves POST /hooks/NAME, and sends each event to its VM as a message or a signal.
// A 2xx means that the bus has the event, or that no route wants it.
import { randomBytes } from 'node:crypto';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { durationMs } from '../../../schemas/values/duration.js';
import { TorporError, toTorporError } from '../../../schemas/errors.js';
import type { Provider as ProviderName } from '../../../schemas/config/gateway.js';
import { LIMITS, MIB } from '../../../schemas/limits.js';
import { Traceparent } from '../../../schemas/values/names.js';
import type { GatewayRecords } from '../../client/gateway-records.js';
import type { Torpor } from '../../client/index.js';
import type { Webhook } from '../config.js';
import { HttpError } from '../errors.js';
import { HeldBodies } from './body.js';
import { cloudevents } from './cloudevents.js';
import {
  digestOf,
  type ParsedRequest,
  type Provider,
  type WebhookEvent,
  type WebhookRequest,
} from './provider.js';
import { destinationOf } from './routes.js';
import { github, slack, standard, stripe } from './signed.js';

const PROVIDERS: Record<ProviderName, Provider> = { github, slack, stripe, standard, cloudevents };
// How long to wait for the bus to confirm. Slack allows 3 s in all. GitHub, which sends the large bodies, allows 10 s.
const STORE_WAIT = '2s';
const LARGE_STORE_WAIT = '8s';
const MAX_HEADER_CHARACTERS = 256;
const MAX_EVENT_NAME_CHARACTERS = 64;
/** A VM recognises a repeated message by its id for this long. */
const DEDUPLICATION_MS = durationMs(`${LIMITS.outcomeDays}d`);

interface WebhookDeps {
  client: Pick<Torpor, 'isConnected' | 'post' | 'postSignal'>;
  records: Pick<GatewayRecords, 'recordFirstSeen'>;
  config: { webhooks: Webhook[] };
}

interface Receipt {
  vm: string;
  id: string;
}

export function serveWebhooks(app: FastifyInstance, deps: WebhookDeps): void {
  const { client, config } = deps;
  const bodies = new HeldBodies();
  // Fastify must not parse bodies, because a signature covers the raw bytes.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', (_request, _stream, done) => done(null));

  for (const hook of config.webhooks) {
    const provider = PROVIDERS[hook.provider];
    app.post(`/hooks/${hook.name}`, async (request, reply) => {
      const incoming = toWebhookRequest(request);
      const isSigned = provider.authenticate(incoming, hook.secrets);
      return bodies.with(request.raw, async (body) => {
        if (!isSigned(body))
          throw new TorporError(
            'unauthenticated',
            'The signature is wrong. Check that the sender has the same secret, and that no proxy changes the body.',
          );
        const logAndThrow = (error: unknown): never => {
          // The error is logged too, because the gateway's operator does not see the answer to the sender.
          if (client.isConnected) request.log.warn({ hook: hook.name }, toTorporError(error).message);
          throw error;
        };
        const parsed = await readCheckingReplay(deps, hook, incoming, body).catch(logAndThrow);
        if ('answer' in parsed) return reply.type('text/plain').send(parsed.answer);
        const traceparent = Traceparent.safeParse(incoming.header('traceparent')).data;
        const stored: Receipt[] = [];
        // Events are stored one at a time, so that a batch keeps its order.
        for (const event of parsed) {
          const receipt = await postToVm(client, hook, event, traceparent).catch(logAndThrow);
          if (receipt) stored.push(receipt);
        }
        return provider.wantsEmptyAnswer
          ? reply.send()
          : reply.code(stored.length > 0 ? 202 : 200).send({ ok: true, stored });
      });
    });
    // Answers the CloudEvents handshake. The callback URL that a sender may offer in it is never fetched.
    if (hook.provider === 'cloudevents')
      app.options(`/hooks/${hook.name}`, ({ headers }, reply) => {
        const origin = headers['webhook-request-origin'];
        if (origin) reply.header('WebHook-Allowed-Origin', origin).header('WebHook-Allowed-Rate', '*');
        return reply.header('Allow', 'POST').send();
      });
  }
}

/**
 * A repeated body is read under the event name that it first had, so it takes the same route and its VM recognises it.
 * The repeat is still posted, as the first post may have failed, unless it is too old for the VM to recognise.
 * For a provider with an `unsignedEventHeader`, this records each body's digest and event name on the bus.
 */
async function readCheckingReplay(
  { client, records }: WebhookDeps,
  hook: Webhook,
  incoming: WebhookRequest,
  body: Buffer,
): Promise<ParsedRequest> {
  const provider = PROVIDERS[hook.provider];
  const header = provider.unsignedEventHeader;
  const parsed = provider.read(incoming, body);
  if (header === undefined) return parsed;
  assertConnected(client);
  const event = (incoming.header(header) ?? '').slice(0, MAX_EVENT_NAME_CHARACTERS);
  const key = keyOf(hook, digestOf(body));
  const first = await records.recordFirstSeen(key, event, STORE_WAIT).catch(throwAsHttpError);
  if (Date.now() - first.timeMs >= DEDUPLICATION_MS) return [];
  if (first.event === incoming.header(header)) return parsed;
  const withFirstName = (name: string): string | undefined =>
    name === header ? first.event : incoming.header(name);
  return provider.read({ ...incoming, header: withFirstName }, body);
}

async function postToVm(
  client: WebhookDeps['client'],
  hook: Webhook,
  event: WebhookEvent,
  requestTraceparent: string | undefined,
): Promise<Receipt | undefined> {
  const destination = destinationOf(hook.routes, event);
  if (!destination) return undefined;
  assertConnected(client);
  const { vm, route, signal } = destination;
  const { bytes } = event.payload;
  const options = {
    id: `hook-${keyOf(hook, event.id)}`,
    wait: bytes.length > MIB ? LARGE_STORE_WAIT : STORE_WAIT,
    traceparent: requestTraceparent ?? Traceparent.safeParse(event.traceparent).data ?? newTraceparent(),
  };
  const headers = {
    'Content-Type': 'application/json',
    'Torpor-Webhook': hook.name,
    'Torpor-Webhook-Type': asHeader(event.type),
    'Torpor-Webhook-Id': asHeader(event.shownId ?? event.id),
  };
  const { template, snapshot } = route;
  if (signal) await client.postSignal(vm, signal.key, signal.data, options).catch(throwAsHttpError);
  else await client.post(vm, bytes, { ...options, headers, template, snapshot }).catch(throwAsHttpError);
  return { vm, id: options.id };
}

function keyOf(hook: Webhook, id: string): string {
  return digestOf(`${hook.name} ${id}`).slice(0, 32);
}

function assertConnected(client: WebhookDeps['client']): void {
  if (!client.isConnected)
    throw new TorporError('bus_unavailable', 'The bus is away, and the event was not stored. Send it again.');
}

function throwAsHttpError(thrown: unknown): never {
  const error = toTorporError(thrown, 'bus_unavailable');
  // Every sender retries after a 503.
  throw error.retryable
    ? new HttpError(503, error.code === 'queue_full' ? 'queue_full' : 'bus_unavailable', error.message)
    : error;
}

function toWebhookRequest({ headers, url }: FastifyRequest): WebhookRequest {
  return {
    header: (name) => headers[name.toLowerCase()]?.toString(),
    headerNames: Object.keys(headers),
    query: new URLSearchParams(url.includes('?') ? url.slice(url.indexOf('?')) : ''),
  };
}

function asHeader(text: string): string {
  return text.slice(0, MAX_HEADER_CHARACTERS).replace(/\p{Cc}/gu, ' ');
}

function newTraceparent(): string {
  const hex = randomBytes(24).toString('hex');
  return `00-${hex.slice(0, 32)}-${hex.slice(32)}-00`;
}
