// OLD-API
// The signed webhook bodies that gateways have seen, by their digests.
import { GATEWAY_LIMITS, WebhookRecord } from '../../../schemas/records/gateway.js';
import { parseStored } from '../../../schemas/parsing/parse.js';
import type { Bus } from '../bus.js';
import { deleteMessage, encodeJson, lastMessage, nextMessage, publishAfter } from '../storage/messages.js';
import { STREAM } from '../streams/definitions.js';
import { subjects } from '../streams/subjects.js';

/** More than one, so that a backlog of old records shrinks. */
const FORGOTTEN_PER_BODY = 2;

export interface FirstSeen {
  event: string;
  timeMs: number;
}

/** Records that a body came with this event name, unless it came before. Gives what is recorded. */
export async function recordBody(
  bus: Bus,
  digest: string,
  event: string,
  mostBodies: number = GATEWAY_LIMITS.webhookBodies,
): Promise<FirstSeen> {
  const subject = subjects.webhookBodies(digest);
  const data = encodeJson({ format: 1, event } satisfies WebhookRecord);
  for (;;) {
    const seq = await publishAfter(bus, subject, data, [], 0, 'refuse');
    if (seq !== undefined) {
      await forgetUpTo(bus, seq - mostBodies);
      return { event, timeMs: Date.now() };
    }
    const first = await lastMessage(bus, STREAM.gateway, subject);
    if (first)
      return {
        event: parseStored(WebhookRecord, first.data, 'record of a webhook').event,
        timeMs: first.position.timeUs / 1000,
      };
  }
}

/** The stream cannot drop its oldest messages by itself, because it also holds dead letters. */
async function forgetUpTo(bus: Bus, seq: number): Promise<void> {
  for (let count = 0; seq > 0 && count < FORGOTTEN_PER_BODY; count++) {
    const oldest = await nextMessage(bus, STREAM.gateway, subjects.webhookBodies(), 0);
    if (!oldest || oldest.position.seq > seq) return;
    await deleteMessage(bus, STREAM.gateway, oldest.position.seq);
  }
}
