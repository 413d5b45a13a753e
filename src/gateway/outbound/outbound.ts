// Delivers events, replies and outbox messages to the URLs in the gateway's file. The bus keeps each item until it is
// delivered, or until its retries end and this file stores it as a dead letter.
import { addAbortListener } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import type { FastifyBaseLogger } from 'fastify';
import { messageOf } from '../../../schemas/errors.js';
import { Source } from '../../../schemas/records/gateway.js';
import { matches, matchesAny } from '../../../schemas/values/patterns.js';
import type { GatewayRecords } from '../../client/gateway-records.js';
import type { CloudEvent, Delivery, Said, Subscription, Torpor } from '../../client/index.js';
import { eventOf } from '../../client/outbound-letters.js';
import type { Outbound } from '../config.js';
import { sharedAbortController } from '../http/shared-abort.js';
import { shouldStopRetrying, toOutgoing } from './letters.js';
import { reasonOf, send } from './send.js';

const CONCURRENCY = 8;
const MAX_REASON_CHARACTERS = 200;
const OPEN_RETRY_MS = 2000;

interface OutboundDeps {
  client: Pick<Torpor, 'subscribe'>;
  records: Pick<GatewayRecords, 'keepLetter'>;
  config: { outbound: Outbound[] };
  /** Aborted when the gateway stops. */
  closing: AbortSignal;
}

/** Returns once each subscription is open, or has failed once and is being tried again. Call the returned function to stop them all. */
export async function deliverOutbound(
  gateway: OutboundDeps,
  log: FastifyBaseLogger,
): Promise<() => Promise<void>> {
  if (gateway.closing.aborted) return () => Promise.resolve();
  const stopping = sharedAbortController();
  const listener = addAbortListener(gateway.closing, () => stopping.abort());
  const deps = { ...gateway, closing: stopping.signal };
  const subscriptions = deps.config.outbound.flatMap((target) =>
    Source.options
      .filter((source) => target[source])
      .map((source) => subscribe(deps, target, source, log.child({ outbound: target.name }))),
  );
  await Promise.all(subscriptions.map(({ opened }) => opened));
  return async () => {
    listener[Symbol.dispose]();
    stopping.abort();
    await Promise.all(subscriptions.map(({ stopped }) => stopped));
  };
}

/** `opened` settles after the first attempt to subscribe, and `stopped` when the subscription has ended. */
function subscribe(
  { client, records, closing }: OutboundDeps,
  target: Outbound,
  source: Source,
  log: FastifyBaseLogger,
): Record<'opened' | 'stopped', Promise<unknown>> {
  const handle = async (item: CloudEvent | Said, delivery: Delivery): Promise<void> => {
    if (!isWanted(target, item)) return;
    const outgoing = toOutgoing(target.name, source, item, delivery);
    try {
      await send(target, eventOf(outgoing.record, outgoing.body), closing);
    } catch (error) {
      if (closing.aborted || !shouldStopRetrying(target, source, delivery)) throw error;
      const record = { ...outgoing.record, reason: reasonOf(error).slice(0, MAX_REASON_CHARACTERS) };
      await records.keepLetter(record, outgoing.body).catch((cause: unknown) => {
        const message = `${record.reason}. It cannot be kept as a dead letter: ${messageOf(cause)}`;
        throw new Error(message, { cause });
      });
      const { vm, letter, id, reason } = record;
      const message = `A delivery is kept as a dead letter: ${reason}. See "torpor gateway letter".`;
      log.error({ vm, letter, id }, message);
    }
  };
  const onError = (error: unknown, { attempt }: Delivery): void => {
    if (!closing.aborted) log.warn({ attempt }, `A delivery failed, and is tried again: ${reasonOf(error)}`);
  };
  const options = { source, from: 'now', concurrency: CONCURRENCY, onError } as const;
  const open = (): Promise<Subscription | undefined> =>
    client.subscribe(`outbound-${target.name}`, handle, options).catch((error: unknown) => {
      log.warn(`Nothing is delivered yet: ${messageOf(error)}`);
      return undefined;
    });
  const runUntilClosed = async (first: Subscription | undefined): Promise<void> => {
    let subscription = first;
    while (!subscription && (await setTimeout(OPEN_RETRY_MS, true, { signal: closing }).catch(() => false)))
      subscription = await open();
    addAbortListener(closing, () => void subscription?.close());
    await subscription?.ended;
    if (!closing.aborted)
      log.warn(`Its subscription to ${source} has ended. Restart the gateway to deliver them again.`);
  };
  const opened = open();
  return { opened, stopped: opened.then(runUntilClosed) };
}

/** `item` is a CloudEvent if it has `specversion`, and otherwise a reply or an outbox message (a `Said`). */
function isWanted({ events = [], vms }: Outbound, item: CloudEvent | Said): boolean {
  if (!('specversion' in item)) return matchesAny(vms, item.vm);
  const isChosen = events.some((type) => matches(`torpor.${type.replace(/^torpor\./, '')}`, item.type));
  return isChosen && matchesAny(vms, item.subject);
}
