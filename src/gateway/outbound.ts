// Delivers events, replies and outbox messages to a URL, signed as Standard Webhooks. The bus keeps what is owed.
import { isUtf8 } from 'node:buffer';
import { once } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import type { FastifyBaseLogger } from 'fastify';
import { durationMs } from '../../schemas/duration.js';
import { messageOf } from '../../schemas/errors.js';
import type { CloudEvent, Delivery, Said, Subscription } from '../client/index.js';
import type { Outbound } from './config.js';
import type { Needs } from './gateway.js';
import { matches, matchesAny } from './patterns.js';
import { standardSignature } from './signing.js';

const AT_ONCE = 8;
const ANSWER_MS = 15_000;
const OPEN_RETRY_MS = 2000;

type Source = 'events' | 'replies' | 'outbox';

/** Returns once each subscription is open, or has failed once and is being tried again. */
export async function deliverOutbound(
  needs: Needs,
  log: FastifyBaseLogger,
): Promise<{ stopped: Promise<unknown> }> {
  const runs = needs.config.outbound.flatMap((target) =>
    (['events', 'replies', 'outbox'] as const)
      .filter((source) => target[source])
      .map((source) => serve(needs, target, source, log.child({ outbound: target.name }))),
  );
  await Promise.all(runs.map(({ tried }) => tried));
  return { stopped: Promise.all(runs.map(({ stopped }) => stopped)) };
}

function serve(
  { client, closing }: Needs,
  target: Outbound,
  source: Source,
  log: FastifyBaseLogger,
): Record<'tried' | 'stopped', Promise<unknown>> {
  const handle = async (item: CloudEvent | Said, delivery: Delivery): Promise<void> => {
    const event = 'specversion' in item ? item : eventOf(item, source, delivery);
    const isChosen =
      source !== 'events' ||
      target.events?.some((type) => matches(`torpor.${type.replace(/^torpor\./, '')}`, event.type));
    if (!isChosen || !matchesAny(target.vms, event.subject)) return;
    try {
      await send(target, event, closing);
    } catch (error) {
      if (
        delivery.attempt === 1 ||
        closing.aborted ||
        Date.now() - delivery.time.getTime() < durationMs(target.retryFor)
      )
        throw error;
      log.error({ id: event.id }, `A delivery is given up after ${target.retryFor}: ${reasonOf(error)}`);
    }
  };
  const onError = (error: unknown, { attempt }: Delivery): void => {
    if (!closing.aborted) log.warn({ attempt }, `A delivery failed, and is tried again: ${reasonOf(error)}`);
  };
  const open = (): Promise<Subscription | undefined> =>
    client
      .subscribe(`outbound-${target.name}`, handle, { source, from: 'now', concurrency: AT_ONCE, onError })
      .catch((error: unknown) => {
        log.warn(`Nothing is delivered yet: ${messageOf(error)}`);
        return undefined;
      });
  const keepOpen = async (first: Subscription | undefined): Promise<void> => {
    let subscription = first;
    while (!subscription && (await setTimeout(OPEN_RETRY_MS, true, { signal: closing }).catch(() => false)))
      subscription = await open();
    if (!closing.aborted) await once(closing, 'abort');
    await subscription?.close();
  };
  const tried = open();
  return { tried, stopped: tried.then(keepOpen) };
}

function eventOf(
  { vm, id, data, contentType, error, traceparent }: Said,
  source: Source,
  { key, time }: Delivery,
): CloudEvent {
  const bytes = Buffer.from(data);
  const body = isUtf8(bytes) ? { text: bytes.toString() } : { base64: bytes.toString('base64') };
  return {
    specversion: '1.0',
    id: source === 'outbox' ? `outbox-${id}` : `reply-${key}`,
    source: '/torpor/bus',
    type: source === 'outbox' ? 'torpor.outbox.sent' : 'torpor.message.answered',
    subject: vm,
    time: time.toISOString(),
    datacontenttype: 'application/json',
    traceparent,
    data: { id, contentType, error, ...body },
  };
}

async function send({ url, secrets }: Outbound, event: CloudEvent, closing: AbortSignal): Promise<void> {
  // The signed text is joined by dots.
  const [id, seconds, body] = [
    event.id.replace(/[^\w-]/g, '_'),
    String(Math.floor(Date.now() / 1000)),
    Buffer.from(JSON.stringify(event)),
  ];
  const ending = new AbortController();
  const end = (): void => ending.abort(new Error(`no answer within ${ANSWER_MS / 1000} s`));
  const timer = globalThis.setTimeout(end, ANSWER_MS);
  closing.addEventListener('abort', end);
  try {
    const response = await fetch(url, {
      method: 'POST',
      headers: {
        'Content-Type': 'application/json',
        'webhook-id': id,
        'webhook-timestamp': seconds,
        'webhook-signature': secrets.map((secret) => standardSignature(secret, id, seconds, body)).join(' '),
        ...(event.traceparent !== undefined && { traceparent: event.traceparent }),
      },
      body,
      redirect: 'manual',
      signal: ending.signal,
    });
    await response.body?.cancel();
    if (!response.ok) throw new Error(`status ${response.status}`);
  } finally {
    clearTimeout(timer);
    closing.removeEventListener('abort', end);
  }
}

function reasonOf(error: unknown): string {
  return messageOf(error instanceof TypeError ? (error.cause ?? error) : error);
}
