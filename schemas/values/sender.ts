// Who caused a request or an event. docs/auditing.md says what each type proves.
import { z } from 'zod';

/** `type` is any word, so that a client can read the events of a later host. */
export const Sender = z.object({
  type: z.string(),
  id: z.string(),
  /** Who a sender of the type `unknown` says that it is. Nothing has proven that. */
  claimed: z.string().optional(),
});
export type Sender = z.infer<typeof Sender>;

/** Torpor itself, as when an idle VM is hibernated. */
export const SYSTEM: Sender = { type: 'system', id: 'torpor' };
/** A NATS client of which the bus proves only that it may publish the request. */
export const UNKNOWN: Sender = { type: 'unknown', id: 'nats' };
/** A request to the gateway with no valid token or signature. */
export const UNAUTHENTICATED: Sender = { type: 'unauthenticated', id: 'http' };

export const tokenSender = (id: string): Sender => ({ type: 'api_key', id });
export const webhookSender = (id: string): Sender => ({ type: 'webhook', id });
/** A visitor who came through a link. */
export const linkSender = (id: string): Sender => ({ type: 'link', id });
export const vmSender = (id: string): Sender => ({ type: 'vm', id });
/** A user of the bus. */
export const userSender = (id: string): Sender => ({ type: 'user', id });

const CLAIMED_CHARACTERS = 128;

/** The value of the header `Torpor-Sender`. */
export function senderToText({ type, id, claimed }: Sender): string {
  return [type, id, claimed].filter(Boolean).join(' ');
}

/** Only for a header whose signature has been checked. */
export function senderFromText(text: string): Sender {
  const [type = '', id = '', ...claimed] = text.split(' ');
  return { type, id, ...(claimed.length > 0 && { claimed: claimed.join(' ') }) };
}

/** An event's attributes may hold no control character. */
export function unproven(claim: string | undefined): Sender {
  const claimed = claim
    ?.slice(0, CLAIMED_CHARACTERS)
    .replace(/[^ -~]/g, '?')
    .trim();
  return claimed ? { ...UNKNOWN, claimed } : UNKNOWN;
}
