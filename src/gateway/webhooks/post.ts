// Puts a webhook's event on the bus, as the message or the signal that its route asks for.
import { randomBytes } from 'node:crypto';
import { HEADER } from '../../../schemas/values/headers.js';
import { Traceparent } from '../../../schemas/values/names.js';
import type { RequestOptions, Torpor } from '../../client/index.js';
import type { WebhookEvent } from './provider.js';
import { type Destination, vmOptionsFor } from './routes.js';

const MAX_HEADER_CHARACTERS = 256;

interface Posting {
  hook: string;
  event: WebhookEvent;
  destination: Destination;
  /** The id of the event's first message. The agent's effects are keyed by it, so that a later try does not repeat them. */
  firstId: string;
}

export async function postEvent(
  client: Pick<Torpor, 'post' | 'postSignal'>,
  { hook, event, destination: { vm, route, signal }, firstId }: Posting,
  request: RequestOptions,
): Promise<void> {
  const traceparent =
    request.traceparent ?? Traceparent.safeParse(event.traceparent).data ?? newTraceparent();
  if (signal) {
    await client.postSignal(vm, signal.key, signal.data, { ...request, traceparent });
    return;
  }
  const { template, snapshot, options, create, deleteAfterReply } = route;
  const headers = {
    [HEADER.contentType]: 'application/json',
    'Torpor-Webhook': hook,
    'Torpor-Webhook-Type': asHeader(event.type),
    'Torpor-Webhook-Id': asHeader(event.shownId ?? event.id),
    ...(request.id !== firstId && { [HEADER.originalId]: firstId }),
    ...(options && { [HEADER.options]: JSON.stringify(vmOptionsFor(options, event.payload)) }),
    ...(create === false && { [HEADER.ifMissing]: 'drop' }),
    ...(deleteAfterReply === true && { [HEADER.afterReply]: 'delete' }),
  };
  await client.post(vm, event.payload.bytes, { ...request, traceparent, headers, template, snapshot });
}

function asHeader(text: string): string {
  return text.slice(0, MAX_HEADER_CHARACTERS).replace(/\p{Cc}/gu, ' ');
}

function newTraceparent(): string {
  const hex = randomBytes(24).toString('hex');
  return `00-${hex.slice(0, 32)}-${hex.slice(32)}-00`;
}
