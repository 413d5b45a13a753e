// The log of the requests that webhooks have received. `DeliveryRecord` and `EventRecord` are stored formats.
import { z } from 'zod';
import { ErrorBody } from '../errors.js';
import { Name } from '../values/names.js';
import { Sender } from '../values/sender.js';

/** `docs/webhooks.md` lists these limits. */
export const WEBHOOK_LOG_LIMITS = {
  /** How much of an event's id and of its type an entry keeps. */
  textCharacters: 256,
  /** How many entries each webhook keeps of each `NoiseOutcome`. */
  noiseEntries: 200,
  listedByDefault: 50,
  listed: 1000,
} as const;

/** What became of a signed event that was new, or that was tried again. */
export const EventOutcome = z.enum(['sent', 'retried', 'ignored', 'no_route', 'not_stored']);
/** The outcomes that someone without the secret can cause, by making a request up or by repeating a captured one. */
export const NoiseOutcome = z.enum(['repeat', 'handshake', 'invalid', 'bad_signature', 'unread']);
export const DeliveryOutcome = z.enum([...EventOutcome.options, ...NoiseOutcome.options]);
export type DeliveryOutcome = z.infer<typeof DeliveryOutcome>;

export function isNoise(outcome: string): boolean {
  return NoiseOutcome.safeParse(outcome).success;
}

export const EntryKey = z.string().regex(/^\d{1,15}-\d{1,16}$/, 'use the "entry" that the list shows');

/** Where an event went. `outcome` is any text, so that a client can read the entries of a later gateway. */
export const Routing = z.object({
  outcome: z.string().describe(`One of ${DeliveryOutcome.options.join(', ')}.`),
  route: z
    .object({ number: z.int(), name: z.string().optional() })
    .optional()
    .describe("The route that took the event, counted from 1 in the gateway's file as it was then."),
  vm: Name.optional(),
  message: Name.optional().describe('The id of the message, or of the signal.'),
  signal: z.string().optional().describe('The key, if the event went as a signal.'),
});
export type Routing = z.infer<typeof Routing>;

const Entry = z.object({
  hook: Name,
  id: z.string().optional().describe("The provider's own id. After a bad signature it is only a claim."),
  type: z.string().optional(),
  ...Routing.shape,
  error: ErrorBody.optional().describe('Why the gateway refused the request.'),
  address: z.string().optional().describe('The IP address that the request came from.'),
  repeatOf: EntryKey.optional(),
  replayOf: EntryKey.optional(),
  replayedBy: Sender.optional(),
  retries: z.int().optional().describe('How often the event has been tried again after a failure.'),
  skipped: z.int().optional().describe('How many requests like this one came before it, and got no entry.'),
});

/** Names a stored event: an `EventRecord`, a line break, and then `bytes` of payload. */
const PayloadReference = z.object({ digest: Name, parts: z.int(), bytes: z.int() });
export type PayloadReference = z.infer<typeof PayloadReference>;

export const DeliveryRecord = Entry.extend({ format: z.literal(1), payload: PayloadReference.optional() });
export type DeliveryRecord = z.infer<typeof DeliveryRecord>;

/** What a replay needs besides the payload. These texts are whole, as the name of a VM can depend on them. */
export const EventRecord = z.object({
  format: z.literal(1),
  id: z.string(),
  shownId: z.string().optional(),
  providerId: z.string().optional(),
  type: z.string(),
  traceparent: z.string().optional(),
});
export type EventRecord = z.infer<typeof EventRecord>;

/** What a VM has made of a webhook's message or signal. */
export const WebhookAnswer = z.object({
  message: Name,
  state: z
    .enum(['pending', 'answered', 'failed', 'cancelled', 'dropped', 'gone'])
    .describe('With "dropped" there was no VM. With "gone" the answer was removed to make room.'),
  error: ErrorBody.optional(),
  letter: z.string().optional().describe("The message's dead letter, while it has one."),
});
export type WebhookAnswer = z.infer<typeof WebhookAnswer>;

/** One entry of the log of webhook deliveries. */
export const WebhookDelivery = z.object({
  entry: EntryKey,
  receivedAt: z.iso.datetime(),
  ...Entry.shape,
  bytes: z.int().optional().describe("The payload's size."),
  answer: WebhookAnswer.optional(),
});
export type WebhookDelivery = z.infer<typeof WebhookDelivery>;

export const ReplayRequest = z.object({ entry: EntryKey });
export type ReplayRequest = z.infer<typeof ReplayRequest>;
