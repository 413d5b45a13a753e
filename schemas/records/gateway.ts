// What gateways keep on the bus. `OutboundRecord` and `WebhookRecord` are stored formats.
import { z } from 'zod';
import { MIB } from '../limits.js';

/** `docs/gateway.md` lists these limits. */
export const GATEWAY_LIMITS = {
  /** The most that the dead outbound letters of one VM may take. */
  letterBytesPerVm: 16 * MIB,
  /** Each letter counts as its body and this much more. */
  letterOverheadBytes: 4096,
  /** Letters may fill this share of the gateways' stream. The rest is enough for every `WebhookRecord`. */
  letterShare: 0.75,
  /** How many signed webhook bodies are remembered. */
  webhookBodies: 500_000,
  /** How long an outbound target has to answer. */
  answerMs: 15_000,
} as const;

/** What a subscription or an outbound target receives. */
export const Source = z.enum(['events', 'replies', 'outbox']);
export type Source = z.infer<typeof Source>;

export const OutboundLetterKey = z.string().regex(/^[0-9a-f]{20}$/, 'use the "letter" that the list shows');

/** An outbound delivery that a gateway gave up on. */
export const OutboundLetter = z.object({
  vm: z.string().describe("The event's subject: a VM, or else a host, a template or a snapshot."),
  letter: OutboundLetterKey,
  target: z.string().describe('The target\'s name under "outbound" in the gateway\'s file.'),
  id: z.string().describe("The event's id."),
  type: z.string().describe("The event's type."),
  sentAt: z.iso.datetime().describe('When the bus stored the event, reply or outbox message.'),
  attempts: z.int(),
  reason: z.string().describe('Why the last attempt failed, before the letter was stored.'),
});
export type OutboundLetter = z.infer<typeof OutboundLetter>;

/** The first line of a stored letter. The rest is the event's JSON, or the bytes of the reply or outbox message. */
export const OutboundRecord = OutboundLetter.extend({
  format: z.literal(1),
  /** The id and headers of the reply or outbox message, where `error` is an error code. Absent for an event. */
  said: z
    .object({
      id: z.string(),
      contentType: z.string().optional(),
      error: z.string().optional(),
      traceparent: z.string().optional(),
    })
    .optional(),
});
export type OutboundRecord = z.infer<typeof OutboundRecord>;

export const ResendRequest = z.object({ vm: z.string(), letter: OutboundLetterKey });
export type ResendRequest = z.infer<typeof ResendRequest>;

/** Remembers the event name that a signed webhook body first arrived with. */
export const WebhookRecord = z.object({ format: z.literal(1), event: z.string() });
export type WebhookRecord = z.infer<typeof WebhookRecord>;
