// Serves POST /hooks/NAME: checks the signature, reads the request's events, and hands each to dispatch.ts.
// A 2xx means that the bus has the event, or that no route wants it.
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import type { Provider as ProviderName } from '../../../schemas/config/gateway.js';
import { hasCode, TorporError, toTorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { DeliveryOutcome } from '../../../schemas/records/webhook-log.js';
import { durationMs } from '../../../schemas/values/duration.js';
import { Traceparent } from '../../../schemas/values/names.js';
import { webhookSender } from '../../../schemas/values/sender.js';
import { GATEWAY_RECORDS } from '../../client/gateway-records.js';
import type { Webhook } from '../config.js';
import { digestOf } from '../signing.js';
import { note, traceparentOf } from '../observe.js';
import { HeldBodies } from './body.js';
import { cloudevents } from './cloudevents.js';
import { dispatch, type DispatchDeps } from './dispatch.js';
import { eventKeyOf, type ParsedRequest, type Provider, type WebhookRequest } from './provider.js';
import { github, slack, standard, stripe } from './signed.js';
import { withinStoreWait } from './store-wait.js';

const PROVIDERS: Record<ProviderName, Provider> = { github, slack, stripe, standard, cloudevents };
const MAX_EVENT_NAME_CHARACTERS = 64;
/** A VM recognises a repeated message by its id for this long. */
const DEDUPLICATION_MS = durationMs(`${LIMITS.outcomeDays}d`);

const WRONG_SIGNATURE =
  'The signature is wrong. Check that the sender has the same secret, and that no proxy changes the body.';

interface WebhookDeps extends DispatchDeps {
  /** A reload changes it, so it is read for each request. */
  config: { webhooks: Webhook[] };
}

interface HookPath {
  Params: { name: string };
}

interface Exchange {
  request: FastifyRequest;
  reply: FastifyReply;
  incoming: WebhookRequest;
  hook: Webhook;
}

export function serveWebhooks(app: FastifyInstance, deps: WebhookDeps): void {
  const bodies = new HeldBodies();
  const hookNamed = (name: string): Webhook | undefined =>
    deps.config.webhooks.find((hook) => hook.name === name);
  // Fastify must not parse bodies, because a signature covers the raw bytes.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', (_request, _stream, done) => done(null));

  app.post<HookPath>('/hooks/:name', async (request, reply) => {
    const first = hookNamed(request.params.name);
    if (!first) throw noSuchWebhook();
    note(request, { hook: first.name });
    const exchange = { request, reply, incoming: toWebhookRequest(request), hook: first };
    const signatureCheck = (hook: Webhook): ((body: Buffer) => boolean) =>
      PROVIDERS[hook.provider].authenticate(exchange.incoming, hook.secrets);
    const progress = { isSigned: false };
    try {
      const firstCheck = signatureCheck(first);
      return await bodies.with(request.raw, (body) => {
        // A reload may have removed the webhook or its secret while the body came.
        const hook = hookNamed(first.name);
        if (!hook) throw noSuchWebhook();
        progress.isSigned = (hook === first ? firstCheck : signatureCheck(hook))(body);
        if (!progress.isSigned) throw new TorporError('unauthenticated', WRONG_SIGNATURE);
        return takeSigned(deps, { ...exchange, hook }, body);
      });
    } catch (error) {
      if (!progress.isSigned)
        await logRequest(
          deps,
          exchange,
          hasCode(error, 'unauthenticated') ? 'bad_signature' : 'unread',
          error,
        );
      // The gateway's operator does not see the answer to the sender.
      else if (deps.client.isConnected) request.log.warn({ hook: first.name }, toTorporError(error).message);
      throw error;
    }
  });

  // Answers the CloudEvents handshake. The callback URL that a sender may offer in it is never fetched.
  app.options<HookPath>('/hooks/:name', async (request, reply) => {
    const hook = hookNamed(request.params.name);
    if (hook?.provider !== 'cloudevents') throw noSuchWebhook();
    note(request, { hook: hook.name });
    await logRequest(deps, { request, reply, incoming: toWebhookRequest(request), hook }, 'handshake');
    const origin = request.headers['webhook-request-origin'];
    if (origin) reply.header('WebHook-Allowed-Origin', origin).header('WebHook-Allowed-Rate', '*');
    return reply.header('Allow', 'POST').send();
  });
}

async function takeSigned(deps: WebhookDeps, exchange: Exchange, body: Buffer): Promise<FastifyReply> {
  const { request, reply, hook } = exchange;
  const parsed = await readCheckingAge(deps, exchange, body).catch(async (error: unknown) => {
    note(request, { sender: webhookSender(hook.name) });
    if (!toTorporError(error).retryable) await logRequest(deps, exchange, 'invalid', error);
    throw error;
  });
  const isHandshake = parsed !== 'tooOld' && 'answer' in parsed;
  if (!isHandshake || !parsed.isUnsigned) note(request, { sender: webhookSender(hook.name) });
  if (isHandshake) {
    await logRequest(deps, exchange, 'handshake');
    return reply.type('text/plain').send(parsed.answer);
  }
  if (parsed === 'tooOld') await logRequest(deps, exchange, 'repeat');

  // Without the header, the request's span begins a new trace, and an event that has a trace of its own stays in that.
  const hasTraceHeader = isTraceparent(request.headers.traceparent);
  const stored: { vm: string; id: string }[] = [];
  // Events are stored one at a time, so that a batch keeps its order.
  for (const event of parsed === 'tooOld' ? [] : parsed) {
    const traceparent =
      hasTraceHeader || !isTraceparent(event.traceparent) ? traceparentOf(request) : undefined;
    const { vm, message } = await dispatch(deps, { hook, event, traceparent, address: request.ip });
    if (vm !== undefined && message !== undefined) stored.push({ vm, id: message });
  }
  if (stored.length === 1) note(request, { vm: stored[0]?.vm });
  return PROVIDERS[hook.provider].wantsEmptyAnswer
    ? reply.send()
    : reply.code(stored.length > 0 ? 202 : 200).send({ ok: true, stored });
}

/**
 * For a provider with an `unsignedEventHeader`, this records each body's digest and event name on the bus. A repeated
 * body is read under the name that it first had, so it takes the same route and its VM recognises it. It is `tooOld`
 * once the VM no longer would.
 */
async function readCheckingAge(
  { client }: WebhookDeps,
  { hook, incoming }: Exchange,
  body: Buffer,
): Promise<ParsedRequest | 'tooOld'> {
  const provider = PROVIDERS[hook.provider];
  const header = provider.unsignedEventHeader;
  const parsed = provider.read(incoming, body);
  if (header === undefined) return parsed;
  const event = (incoming.header(header) ?? '').slice(0, MAX_EVENT_NAME_CHARACTERS);
  const key = eventKeyOf(hook.name, digestOf(body));
  const first = await withinStoreWait(client, 0, () => client[GATEWAY_RECORDS].recordFirstSeen(key, event));
  if (Date.now() - first.timeMs >= DEDUPLICATION_MS) return 'tooOld';
  if (first.event === incoming.header(header)) return parsed;
  const withFirstName = (name: string): string | undefined =>
    name === header ? first.event : incoming.header(name);
  return provider.read({ ...incoming, header: withFirstName }, body);
}

/** Logs a request that gave no event. Its id and type come from its headers, as an unsigned body is never parsed. */
function logRequest(
  { deliveries }: WebhookDeps,
  { request, incoming, hook }: Exchange,
  outcome: DeliveryOutcome,
  error?: unknown,
): Promise<void> {
  return deliveries.addNoise({
    hook: hook.name,
    outcome,
    ...PROVIDERS[hook.provider].identify?.(incoming),
    address: request.ip,
    error: error === undefined ? undefined : toTorporError(error).toJSON(),
  });
}

function isTraceparent(value: unknown): boolean {
  return Traceparent.safeParse(value).success;
}

function noSuchWebhook(): TorporError {
  const message =
    'There is no such webhook. Use a name from "webhooks" in the gateway\'s file, and send a POST.';
  return new TorporError('not_found', message);
}

function toWebhookRequest({ headers, url }: FastifyRequest): WebhookRequest {
  return {
    header: (name) => headers[name.toLowerCase()]?.toString(),
    headerNames: Object.keys(headers),
    query: new URLSearchParams(url.includes('?') ? url.slice(url.indexOf('?')) : ''),
  };
}
