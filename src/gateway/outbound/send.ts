// Makes one attempt at a delivery: an HTTP POST of a structured CloudEvent, signed as Standard Webhooks specifies.
import { CloudEvent as SdkEvent, HTTP } from 'cloudevents';
import { messageOf } from '../../../schemas/errors.js';
import { GATEWAY_LIMITS } from '../../../schemas/records/gateway.js';
import type { CloudEvent } from '../../client/index.js';
import type { Outbound } from '../config.js';
import { standardSignature } from '../signing.js';

const { answerMs } = GATEWAY_LIMITS;

export async function send(
  { url, secrets, contentType }: Outbound,
  event: CloudEvent,
  closing: AbortSignal,
): Promise<void> {
  // Validation is off, so that an event from a newer release of Torpor is passed on.
  const message = HTTP.structured(new SdkEvent(event, false));
  // The id must have no dot, because the parts of the signed text are joined by dots.
  const id = event.id.replace(/[^\w-]/g, '_');
  const seconds = String(Math.floor(Date.now() / 1000));
  const body = Buffer.from(String(message.body));
  // `AbortSignal.any` would leak on Node 20, because `closing` lasts as long as the process.
  const ending = new AbortController();
  const end = (): void => ending.abort(new Error(`no answer within ${answerMs / 1000} s`));
  const timer = setTimeout(end, answerMs);
  closing.addEventListener('abort', end);
  try {
    const response = await fetch(url, {
      method: 'POST',
      headers: {
        'Content-Type':
          contentType === 'application/json' ? contentType : String(message.headers['content-type']),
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

/** `fetch` throws a bare TypeError, and puts the real reason in its cause. */
export function reasonOf(error: unknown): string {
  return messageOf(error instanceof TypeError ? (error.cause ?? error) : error);
}
