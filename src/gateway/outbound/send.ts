// One attempt at a delivery, as a structured CloudEvent that is signed as Standard Webhooks.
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
  // Not strict, so that an event of a later release is passed on.
  const message = HTTP.structured(new SdkEvent(event, false));
  // The signed text is joined by dots.
  const [id, seconds, body] = [
    event.id.replace(/[^\w-]/g, '_'),
    String(Math.floor(Date.now() / 1000)),
    Buffer.from(String(message.body)),
  ];
  const ending = new AbortController();
  const end = (): void => ending.abort(new Error(`no answer within ${answerMs / 1000} s`));
  const timer = globalThis.setTimeout(end, answerMs);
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

export function reasonOf(error: unknown): string {
  return messageOf(error instanceof TypeError ? (error.cause ?? error) : error);
}
