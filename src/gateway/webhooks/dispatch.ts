// Decides what a signed event needs, does that, and logs it. The event may be new, a repeat, or a replay. A repeat does
// no work unless the VM has failed the event, and then it is tried again.
import { randomUUID } from 'node:crypto';
import { toTorporError } from '../../../schemas/errors.js';
import type { Routing } from '../../../schemas/records/webhook-log.js';
import { type Sender, webhookSender } from '../../../schemas/values/sender.js';
import { ACTING_FOR, GATEWAY_RECORDS, type LogEntry } from '../../client/gateway-records.js';
import type { Torpor } from '../../client/index.js';
import { type Sent, sentOf } from '../../client/webhooks/answers.js';
import type { Webhook } from '../config.js';
import type { DeliveryLog, NewEntry } from './delivery-log.js';
import { postEvent } from './post.js';
import { eventKeyOf, providerIdOf, type WebhookEvent } from './provider.js';
import { type Destination, destinationOf } from './routes.js';
import { withinStoreWait } from './store-wait.js';

/** Whoever has captured a request can send it again, and must not be able to keep a failing agent at work for ever. */
const MAX_RETRIES = 20;

export interface DispatchDeps {
  client: Torpor;
  deliveries: DeliveryLog;
}

export interface Arrival {
  hook: Webhook;
  event: WebhookEvent;
  traceparent?: string | undefined;
  address?: string;
  /** For a replay: the entry, and who asked for it if that is proven. */
  replay?: { of: string; by: Sender | undefined };
}

type Result = Routing & Pick<NewEntry, 'retries'>;

/** Rejects if the event is for a VM and the bus has not stored it. */
export async function dispatch({ client, deliveries }: DispatchDeps, arrival: Arrival): Promise<Routing> {
  const { hook, event, address, replay } = arrival;
  const eventKey = eventKeyOf(hook.name, event.id);
  const earlier = client.isConnected ? await deliveries.findEarlier(hook.name, eventKey) : undefined;
  const match = destinationOf(hook.routes, event);
  const route = match && { number: match.number, name: match.route.name };
  const entry = {
    ...{ hook: hook.name, id: providerIdOf(event), type: event.type, address, route },
    ...{ replayOf: replay?.of, replayedBy: replay?.by },
  };

  let result: Result = { outcome: match ? 'ignored' : 'no_route' };
  if (match?.vm !== undefined) {
    const acting = client[ACTING_FOR](replay?.by ?? webhookSender(hook.name));
    const delivery = { ...arrival, destination: match, earlier, firstId: `hook-${eventKey}` };
    try {
      result = await withinStoreWait(client, event.payload.bytes.length, (signal) =>
        sendIfNeeded(acting, delivery, signal),
      );
    } catch (error) {
      const refusal = { outcome: 'not_stored', vm: match.vm, error: toTorporError(error).toJSON() };
      // The sender has waited long enough, so it does not wait for the log too.
      void deliveries.addEvent(eventKey, { ...entry, ...refusal }, event);
      throw error;
    }
  } else if (earlier && !replay) {
    result = { outcome: 'repeat', ...sentOf(earlier.record) };
  }

  if (result.outcome === 'repeat') {
    const first = earlier && { repeatOf: earlier.key, route: earlier.record.route };
    await deliveries.addNoise({ ...entry, ...result, ...first, payload: earlier?.record.payload });
  } else {
    await deliveries.addEvent(eventKey, { ...entry, ...result }, event);
  }
  return { ...result, route };
}

interface Delivery extends Arrival {
  destination: Destination;
  earlier: LogEntry | undefined;
  firstId: string;
}

async function sendIfNeeded(client: Torpor, delivery: Delivery, signal: AbortSignal): Promise<Result> {
  const { hook, event, destination, earlier, firstId, traceparent, replay } = delivery;
  const records = client[GATEWAY_RECORDS];
  const sentAs = (message: string): Sent => ({
    vm: destination.vm,
    message,
    signal: destination.signal?.key,
  });
  const post = async (id: string): Promise<Sent> => {
    const posting = { hook: hook.name, event, destination, firstId };
    await postEvent(client, posting, { id, traceparent, signal });
    return sentAs(id);
  };
  // The routes may have changed since the event first came, so the log says where it went. Without an entry, the VM's
  // own record of ids still tells a repeat.
  const logged = earlier && sentOf(earlier.record);
  const before = logged ?? sentAs(firstId);
  const { answer, nextId, retries: laterRetries } = await records.readLastTry(before);
  const retries = (earlier?.record.retries ?? 0) + laterRetries;

  if (!logged && answer.state === 'pending') return { outcome: 'sent', ...(await post(firstId)) };
  if (answer.state === 'failed' && nextId !== undefined && (replay || retries < MAX_RETRIES)) {
    // Each gateway, and `letter.resend` too, arrives at the same id, so the VM makes one try however many of them race.
    const sent = await post(nextId);
    if (answer.letter !== undefined) await records.discardLetter(before.vm, answer.letter, signal);
    return { outcome: 'retried', ...sent, retries: retries + 1 };
  }
  if (replay) return { outcome: 'sent', ...(await post(`replay-${randomUUID()}`)) };
  // A bus that has lost its last writes can have the entry without the message. The VM passes over a copy.
  const isSameTarget = before.vm === destination.vm && before.signal === destination.signal?.key;
  if (answer.state === 'pending' && isSameTarget) await post(answer.message);
  return { outcome: 'repeat', ...before, message: answer.message, retries: retries || undefined };
}
