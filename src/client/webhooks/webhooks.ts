// `client.webhooks`: reads the log of webhook deliveries, and has a gateway replay one.
import pLimit from 'p-limit';
import { z } from 'zod';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import { parse, quote } from '../../../schemas/parsing/parse.js';
import { positionOf } from '../../../schemas/records/position.js';
import { DeliveryOutcome, EntryKey, WEBHOOK_LOG_LIMITS } from '../../../schemas/records/webhook-log.js';
import { type Routing, type WebhookAnswer, WebhookDelivery } from '../../../schemas/records/webhook-log.js';
import { HEADER, headerValue } from '../../../schemas/values/headers.js';
import { momentMs } from '../../../schemas/values/moment.js';
import { Name } from '../../../schemas/values/names.js';
import type { Bus } from '../../bus/bus.js';
import type { LogEntry } from '../../bus/repositories/gateway/webhook-log.js';
import { assertKnown } from '../calls/options.js';
import { type AnswersBus, readLastTry, readTry, sentOf } from './answers.js';

/** A gateway has 8 s to store a large message, and must read its payload first. */
const REPLAY_MS = 15_000;
const ANSWERS_AT_ONCE = 16;
/** How many of an id's entries are read to see whether several webhooks have that id. */
const COMPARED_ENTRIES = 50;

const Filter = z.object({
  hook: Name.optional(),
  id: z.string().min(1).optional(),
  outcome: DeliveryOutcome.optional(),
  before: EntryKey.optional(),
  limit: z.int().min(1).max(WEBHOOK_LOG_LIMITS.listed).default(WEBHOOK_LOG_LIMITS.listedByDefault),
});

export interface WebhookFilter {
  /** The webhook's name in the gateway's file. */
  hook?: string | undefined;
  /** The provider's own id, such as GitHub's delivery id or Stripe's `evt_…`. */
  id?: string | undefined;
  outcome?: DeliveryOutcome | undefined;
  /** A `Date`, a time such as `2026-03-01T12:00:00Z`, or how long ago, such as `10m`. */
  since?: Date | string | undefined;
  /** For the next page, the `entry` of the last delivery that was listed. */
  before?: string | undefined;
  /** The default is 50, and the most is 1,000. */
  limit?: number | undefined;
}

export interface WebhookDetails extends WebhookDelivery {
  /** The event as an agent gets it. Missing if it was not kept, or has been removed to make room. */
  payload?: Uint8Array;
  /** If the message failed and was tried again: how the last of those tries ended. */
  laterAnswer?: WebhookAnswer;
  /** What the agent answered, in the last try. */
  reply?: { data: Uint8Array; contentType: string | undefined };
}

type WebhooksBus = AnswersBus & Pick<Bus, 'live' | 'sender' | 'webhookLog' | 'webhookPayloads'>;

/** The requests that gateways have received for their webhooks in the last seven days. */
export class Webhooks {
  readonly #bus: WebhooksBus;

  /** Use `torpor.webhooks`. */
  constructor(bus: WebhooksBus) {
    this.#bus = bus;
  }

  /** Lists deliveries, newest first. It works while no gateway runs. */
  async list(filter: WebhookFilter = {}): Promise<WebhookDelivery[]> {
    assertKnown('webhooks.list', filter, ['hook', 'id', 'outcome', 'since', 'before', 'limit']);
    const { before, limit, ...wanted } = parse(Filter, filter, 'filter');
    const sinceUs = (momentMs(filter.since, 'since') ?? 0) * 1000;
    const beforeUs = before === undefined ? undefined : positionOf(before).timeUs;
    const entries = await this.#bus.webhookLog.list({ ...wanted, sinceUs, beforeUs }, limit);
    const inTurn = pLimit(ANSWERS_AT_ONCE);
    return Promise.all(entries.map((entry) => inTurn(() => this.#toDelivery(entry))));
  }

  /** Returns a delivery with its payload and the agent's reply. `delivery` is an `entry` of the list, or the provider's id. */
  async read(delivery: string, options: Pick<WebhookFilter, 'hook'> = {}): Promise<WebhookDetails> {
    assertKnown('webhooks.read', options, ['hook']);
    const entry = await this.#find(delivery, options.hook);
    const { record } = entry;
    const details: WebhookDetails = await this.#toDelivery(entry);
    const event = record.payload && (await this.#bus.webhookPayloads.read(record.payload));
    if (event) details.payload = event.payload;
    const sent = sentOf(record);
    const last = sent && (await readLastTry(this.#bus, sent));
    if (last?.retries === 0) details.answer = last.answer;
    else if (last) details.laterAnswer = last.answer;
    if (last?.reply)
      details.reply = {
        data: last.reply.data,
        contentType: headerValue(last.reply.headers, HEADER.contentType),
      };
    return details;
  }

  /**
   * Has a running gateway send the event through its present routes, and returns where it went. An agent that has
   * answered the event gets it once more, but does not repeat the effects that it finished.
   */
  async replay(delivery: string, options: Pick<WebhookFilter, 'hook'> = {}): Promise<Routing> {
    assertKnown('webhooks.replay', options, ['hook']);
    const { key, record } = await this.#find(delivery, options.hook);
    const { hook, outcome, payload } = record;
    if (!payload) {
      const message = `The entry ${key} (${outcome}) has no payload to replay. Have the provider deliver it again.`;
      throw new TorporError('invalid_request', message);
    }
    try {
      return await this.#bus.live.webhook(hook).requestAs(this.#bus.sender, { entry: key }, REPLAY_MS);
    } catch (cause) {
      if (!hasCode(cause, 'no_host')) throw cause;
      const message = `No running gateway has the webhook ${hook}. Start one whose file names it.`;
      throw new TorporError('no_host', message, { cause });
    }
  }

  /** Anyone can send an unsigned request that claims an id, so an id stands for its signed event if there is one. */
  async #find(delivery: string, onlyHook: string | undefined): Promise<LogEntry> {
    const log = this.#bus.webhookLog;
    const id = parse(z.string().min(1), delivery, 'delivery');
    const hook = parse(Name.optional(), onlyHook, 'hook');
    const byKey = EntryKey.safeParse(id).success ? await log.get(id) : undefined;
    if (byKey && (hook ?? byKey.record.hook) === byKey.record.hook) return byKey;
    const signed = await log.listFrom('deliveries', { hook, id }, COMPARED_ENTRIES);
    const hooks = [...new Set(signed.map(({ record }) => record.hook))];
    if (hooks.length > 1) {
      const message = `The webhooks ${hooks.sort().join(', ')} each have the id ${quote(id)}. Name the hook, or give the entry.`;
      throw new TorporError('conflict', message);
    }
    const found = signed[0] ?? (await log.listFrom('noise', { hook, id }, 1))[0];
    if (found) return found;
    const remedy = `It keeps ${LIMITS.outcomeDays} days at most. List them with "torpor webhook ls".`;
    throw new TorporError('not_found', `The webhook log has no delivery ${quote(id)}. ${remedy}`);
  }

  async #toDelivery({ key, timeUs, record }: LogEntry): Promise<WebhookDelivery> {
    const sent = sentOf(record);
    return WebhookDelivery.parse({
      ...record,
      entry: key,
      receivedAt: new Date(timeUs / 1000).toISOString(),
      ...(record.payload && { bytes: record.payload.bytes }),
      ...(sent && { answer: (await readTry(this.#bus, sent)).answer }),
    });
  }
}
