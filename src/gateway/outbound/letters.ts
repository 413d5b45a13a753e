// Dead letters of outbound deliveries: the record of a delivery, when to stop retrying it, and how to resend it.
import { createHash } from 'node:crypto';
import { durationMs } from '../../../schemas/values/duration.js';
import { TorporError } from '../../../schemas/errors.js';
import type { OutboundRecord, ResendRequest, Source } from '../../../schemas/records/gateway.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { CloudEvent, Delivery, Said, Torpor } from '../../client/index.js';
import type { Outbound } from '../config.js';
import { reasonOf, send } from './send.js';

/** The bus drops a reply after `outcomeDays`. Retries stop a day sooner, so that there is time to store its dead letter. */
const MAX_REPLY_RETRY_MS = durationMs(`${LIMITS.outcomeDays - 1}d`);

/** One item to deliver, in the form that its dead letter would be stored in. */
interface Outgoing {
  record: Omit<OutboundRecord, 'reason'>;
  body: Uint8Array;
}

/** `item` is an event, or a `Said`: a reply or an outbox message from an agent. */
export function toOutgoing(
  target: string,
  source: Source,
  item: CloudEvent | Said,
  delivery: Delivery,
): Outgoing {
  const { key, time, attempt } = delivery;
  // The dead letter's key. It is the same at each attempt, so one delivery never becomes two letters.
  const letterKey = createHash('sha256').update(`${target} ${source} ${key}`).digest('hex').slice(0, 20);
  const common = {
    format: 1,
    letter: letterKey,
    target,
    sentAt: time.toISOString(),
    attempts: attempt,
  } as const;
  // Only a CloudEvent has `specversion`.
  if ('specversion' in item) {
    const { subject, id, type } = item;
    return { record: { ...common, vm: subject, id, type }, body: Buffer.from(JSON.stringify(item)) };
  }
  const { vm, id, data, contentType, error, traceparent } = item;
  const idAndType =
    source === 'outbox'
      ? { id: `outbox-${id}`, type: 'torpor.outbox.sent' }
      : { id: `reply-${key}`, type: 'torpor.message.answered' };
  return {
    record: { ...common, ...idAndType, vm, said: { id, contentType, error, traceparent } },
    body: data,
  };
}

/** Says whether to stop retrying. Each delivery gets a second attempt, even if it waited longer than `retryFor` for its first. */
export function shouldStopRetrying(
  { retryFor }: Outbound,
  source: Source,
  { attempt, time }: Delivery,
): boolean {
  const limitMs = Math.min(durationMs(retryFor), source === 'replies' ? MAX_REPLY_RETRY_MS : Infinity);
  return attempt > 1 && Date.now() - time.getTime() >= limitMs;
}

/** Sends a dead letter to its target once more, and deletes the letter if the target accepts it. */
export async function resend(
  { client, closing }: { client: Pick<Torpor, 'outboundLetters'>; closing: AbortSignal },
  target: Outbound,
  { vm, letter: letterKey }: ResendRequest,
): Promise<void> {
  const { event, target: name } = await client.outboundLetters.read(vm, letterKey);
  if (name !== target.name)
    throw new TorporError(
      'invalid_request',
      `The letter ${letterKey} is for the target ${name}. Resend it there.`,
    );
  await send(target, event, closing).catch((error: unknown) => {
    const message = `The target ${name} did not take the delivery (${reasonOf(error)}). The letter is kept: mend the target, and resend it.`;
    throw new TorporError('target_failed', message);
  });
  await client.outboundLetters.delete(vm, letterKey);
}
