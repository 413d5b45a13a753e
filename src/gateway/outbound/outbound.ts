// Delivers events, replies and outbox messages to a URL. The bus keeps what is owed.
import { setTimeout } from 'node:timers/promises';
import type { FastifyBaseLogger } from 'fastify';
import { messageOf } from '../../../schemas/errors.js';
import { Source } from '../../../schemas/records/gateway.js';
import type { GatewayRecords } from '../../client/gateway-records.js';
import type { CloudEvent, Delivery, Said, Subscription, Torpor } from '../../client/index.js';
import { eventOf } from '../../client/outbound-letters.js';
import type { Outbound } from '../config.js';
import { matches, matchesAny } from '../../access/patterns.js';
import { isSpent, letterOf, parcelOf, resend } from './letters.js';
import { reasonOf, send } from './send.js';

const AT_ONCE = 8;
const OPEN_RETRY_MS = 2000;

interface OutboundDeps {
  client: Pick<Torpor, 'subscribe' | 'outboundLetters'>;
  records: Pick<GatewayRecords, 'serveResends' | 'keepLetter'>;
  config: { outbound: Outbound[] };
  /** Aborted when the gateway stops. */
  closing: AbortSignal;
}

/** Returns once each subscription is open, or has failed once and is being tried again. */
export async function deliverOutbound(
  deps: OutboundDeps,
  log: FastifyBaseLogger,
): Promise<{ stopped: Promise<unknown> }> {
  for (const target of deps.config.outbound) {
    const stop = deps.records.serveResends(target.name, (request) => resend(deps, target, request));
    deps.closing.addEventListener('abort', stop);
  }
  const runs = deps.config.outbound.flatMap((target) =>
    Source.options
      .filter((source) => target[source])
      .map((source) => serve(deps, target, source, log.child({ outbound: target.name }))),
  );
  await Promise.all(runs.map(({ tried }) => tried));
  return { stopped: Promise.all(runs.map(({ stopped }) => stopped)) };
}

function serve(
  { client, records, closing }: OutboundDeps,
  target: Outbound,
  source: Source,
  log: FastifyBaseLogger,
): Record<'tried' | 'stopped', Promise<unknown>> {
  const handle = async (item: CloudEvent | Said, delivery: Delivery): Promise<void> => {
    if (!isWanted(target, item)) return;
    const parcel = parcelOf(target.name, source, item, delivery);
    try {
      await send(target, eventOf(parcel.record, parcel.body), closing);
    } catch (error) {
      if (closing.aborted || !isSpent(target, source, delivery)) throw error;
      const record = letterOf(parcel, error);
      await records.keepLetter(record, parcel.body).catch((cause: unknown) => {
        throw new Error(`${record.reason}. It cannot be kept as a dead letter: ${messageOf(cause)}`, {
          cause,
        });
      });
      const { vm, letter, id, reason } = record;
      log.error(
        { vm, letter, id },
        `A delivery is kept as a dead letter: ${reason}. See "torpor gateway letter".`,
      );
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
    const close = (): void => void subscription?.close();
    if (closing.aborted) close();
    closing.addEventListener('abort', close);
    await subscription?.ended;
    if (!closing.aborted)
      log.warn(`Its subscription to ${source} has ended. Restart the gateway to deliver them again.`);
  };
  const tried = open();
  return { tried, stopped: tried.then(keepOpen) };
}

function isWanted({ events = [], vms }: Outbound, item: CloudEvent | Said): boolean {
  if (!('specversion' in item)) return matchesAny(vms, item.vm);
  const isChosen = events.some((type) => matches(`torpor.${type.replace(/^torpor\./, '')}`, item.type));
  return isChosen && matchesAny(vms, item.subject);
}
