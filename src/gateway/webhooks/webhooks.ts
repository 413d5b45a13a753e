// POST /hooks/NAME. A 2xx means that the bus has the event, or that no route wants it.
import { createHash, randomBytes } from 'node:crypto';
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
import { type Arrival, digestOf, type Incoming, type Provider, type Reading } from './provider.js';
import { destinationOf } from './routes.js';
import { github, slack, standard, stripe } from './signed.js';

const PROVIDERS: Record<ProviderName, Provider> = { github, slack, stripe, standard, cloudevents };
/** For the bus to confirm. Slack allows 3 s in all, and GitHub, whose bodies are the large ones, 10. */
const [STORE_WAIT, LARGE_STORE_WAIT] = ['2s', '8s'];
const HEADER_CHARACTERS = 256;
const EVENT_CHARACTERS = 64;
/** For this long a VM knows a repeat by its id. */
const REPEAT_MS = durationMs(`${LIMITS.outcomeDays}d`);

interface WebhookDeps {
  client: Pick<Torpor, 'isConnected' | 'post' | 'postSignal'>;
  records: Pick<GatewayRecords, 'firstSeen'>;
  config: { webhooks: Webhook[] };
}

interface Receipt {
  vm: string;
  id: string;
}

export function serveWebhooks(app: FastifyInstance, deps: WebhookDeps): void {
  const { client, config } = deps;
  const bodies = new HeldBodies();
  // A signature is over the raw bytes.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', (_request, _stream, done) => done(null));

  for (const hook of config.webhooks) {
    const provider = PROVIDERS[hook.provider];
    app.post(`/hooks/${hook.name}`, async (request, reply) => {
      const incoming = incomingOf(request);
      const isSigned = provider.authenticate(incoming, hook.secrets);
      return bodies.with(request.raw, async (body) => {
        if (!isSigned(body))
          throw new TorporError(
            'unauthenticated',
            'The signature is wrong. Check that the sender has the same secret, and that no proxy changes the body.',
          );
        const report = (error: unknown): never => {
          // Whoever runs the gateway does not see what the sender is told.
          if (client.isConnected) request.log.warn({ hook: hook.name }, toTorporError(error).message);
          throw error;
        };
        const reading = await readOnce(deps, hook, incoming, body).catch(report);
        if ('answer' in reading) return reply.type('text/plain').send(reading.answer);
        const traceparent = Traceparent.safeParse(incoming.header('traceparent')).data;
        const stored: Receipt[] = [];
        // In turn, so that a batch keeps its order.
        for (const arrival of reading) {
          const receipt = await store(client, hook, arrival, traceparent).catch(report);
          if (receipt) stored.push(receipt);
        }
        return provider.isSlack
          ? reply.send()
          : reply.code(stored.length > 0 ? 202 : 200).send({ ok: true, stored });
      });
    });
    // The callback that the handshake offers is never fetched.
    if (hook.provider === 'cloudevents')
      app.options(`/hooks/${hook.name}`, ({ headers }, reply) => {
        const origin = headers['webhook-request-origin'];
        if (origin) reply.header('WebHook-Allowed-Origin', origin).header('WebHook-Allowed-Rate', '*');
        return reply.header('Allow', 'POST').send();
      });
  }
}

/**
 * A repeat is read under its first event name, so it takes the same route, and its VM knows it. It is still stored,
 * as the first may not have been. Once the VM would no longer know it, it is dropped.
 */
async function readOnce(
  { client, records }: WebhookDeps,
  hook: Webhook,
  incoming: Incoming,
  body: Buffer,
): Promise<Reading> {
  const provider = PROVIDERS[hook.provider];
  const [header, reading] = [provider.unsignedEventHeader, provider.read(incoming, body)];
  if (header === undefined) return reading;
  assertConnected(client);
  const event = (incoming.header(header) ?? '').slice(0, EVENT_CHARACTERS);
  const first = await records.firstSeen(keyOf(hook, digestOf(body)), event, STORE_WAIT).catch(refuse);
  if (Date.now() - first.timeMs >= REPEAT_MS) return [];
  if (first.event === incoming.header(header)) return reading;
  return provider.read(
    { ...incoming, header: (name) => (name === header ? first.event : incoming.header(name)) },
    body,
  );
}

async function store(
  client: WebhookDeps['client'],
  hook: Webhook,
  arrival: Arrival,
  given: string | undefined,
): Promise<Receipt | undefined> {
  const destination = destinationOf(hook.routes, arrival);
  if (!destination) return undefined;
  assertConnected(client);
  const { vm, route, signal } = destination;
  const { bytes } = arrival.payload;
  const options = {
    id: `hook-${keyOf(hook, arrival.id)}`,
    wait: bytes.length > MIB ? LARGE_STORE_WAIT : STORE_WAIT,
    traceparent: given ?? Traceparent.safeParse(arrival.traceparent).data ?? newTraceparent(),
  };
  const headers = {
    'Content-Type': 'application/json',
    'Torpor-Webhook': hook.name,
    'Torpor-Webhook-Type': asHeader(arrival.type),
    'Torpor-Webhook-Id': asHeader(arrival.shownId ?? arrival.id),
  };
  try {
    if (signal) await client.postSignal(vm, signal.key, signal.data, options);
    else
      await client.post(vm, bytes, {
        ...options,
        headers,
        template: route.template,
        snapshot: route.snapshot,
      });
  } catch (thrown) {
    refuse(thrown);
  }
  return { vm, id: options.id };
}

function keyOf(hook: Webhook, id: string): string {
  return createHash('sha256').update(`${hook.name} ${id}`).digest('hex').slice(0, 32);
}

function assertConnected(client: WebhookDeps['client']): void {
  if (!client.isConnected)
    throw new TorporError('bus_unavailable', 'The bus is away, and the event was not stored. Send it again.');
}

function refuse(thrown: unknown): never {
  const error = toTorporError(thrown, 'bus_unavailable');
  // Every sender takes this one for a reason to try again.
  throw error.retryable
    ? new HttpError(503, error.code === 'queue_full' ? 'queue_full' : 'bus_unavailable', error.message)
    : error;
}

function incomingOf({ headers, url }: FastifyRequest): Incoming {
  return {
    header: (name) => headers[name.toLowerCase()]?.toString(),
    headerNames: Object.keys(headers),
    query: new URLSearchParams(url.includes('?') ? url.slice(url.indexOf('?')) : ''),
  };
}

function asHeader(text: string): string {
  return text.slice(0, HEADER_CHARACTERS).replace(/\p{Cc}/gu, ' ');
}

function newTraceparent(): string {
  const hex = randomBytes(24).toString('hex');
  return `00-${hex.slice(0, 32)}-${hex.slice(32)}-00`;
}
