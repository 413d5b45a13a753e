import { isUtf8 } from 'node:buffer';
import { z } from 'zod';
import { hasCode, TorporError } from '../../schemas/errors.js';
import { CloudEvent } from '../../schemas/events/events.js';
import { GATEWAY_LIMITS, OutboundLetter, OutboundLetterKey } from '../../schemas/records/gateway.js';
import type { OutboundRecord } from '../../schemas/records/gateway.js';
import { parse, parseJson } from '../../schemas/parsing/parse.js';
import type { Bus } from '../bus/bus.js';
import type { StoredLetter } from '../bus/repositories/gateway/outbound-letters.js';
import { assertKnown } from './calls/options.js';

/** The target's time to answer, and some more for the bus. */
const RESEND_MS = GATEWAY_LIMITS.answerMs + 15_000;

/** The outbound deliveries that gateways gave up on. They stay until they are resent or deleted. */
export class OutboundLetters {
  readonly #bus: Pick<Bus, 'outboundLetters' | 'live'>;

  /** Use `torpor.outboundLetters`. */
  constructor(bus: Pick<Bus, 'outboundLetters' | 'live'>) {
    this.#bus = bus;
  }

  /** Lists the letters of one VM, or of all, oldest first. */
  async list(vm?: string, options?: never): Promise<OutboundLetter[]> {
    assertKnown('outboundLetters.list', options);
    parse(z.string().optional(), vm, 'VM name');
    const letters: OutboundLetter[] = [];
    for await (const { record } of this.#bus.outboundLetters.each(vm))
      letters.push(OutboundLetter.parse(record));
    return letters;
  }

  /** Returns a letter, with the CloudEvent that its target should have received. */
  async read(vm: string, letter: string): Promise<OutboundLetter & { event: CloudEvent }> {
    const { record, body } = await this.#find(vm, letter);
    return { ...OutboundLetter.parse(record), event: eventOf(record, body) };
  }

  /** Has a running gateway try the delivery once more. The letter is deleted only if the target accepts it. */
  async resend(vm: string, letter: string): Promise<void> {
    const { target } = (await this.#find(vm, letter)).record;
    try {
      await this.#bus.live.outbound(target).request({ vm, letter }, RESEND_MS);
    } catch (cause) {
      if (!hasCode(cause, 'no_host')) throw cause;
      const message = `No running gateway has the outbound target ${target}. Start one whose file names it.`;
      throw new TorporError('no_host', message, { cause });
    }
  }

  async delete(vm: string, letter: string): Promise<void> {
    await this.#bus.outboundLetters.delete(await this.#find(vm, letter));
  }

  #find(vm: string, letter: string): Promise<StoredLetter> {
    return this.#bus.outboundLetters.read(vm, parse(OutboundLetterKey, letter, 'letter'));
  }
}

/** A letter stores these fields and the raw body, because the CloudEvent of a large reply would not fit on the bus. */
type Envelope = Pick<OutboundRecord, 'vm' | 'id' | 'type' | 'sentAt' | 'said'>;

/** Builds the CloudEvent that an outbound target receives for an event, a reply or an outbox message. */
export function eventOf({ vm, id, type, sentAt, said }: Envelope, body: Uint8Array): CloudEvent {
  if (!said) return parseJson(CloudEvent, body, 'event');
  const bytes = Buffer.from(body);
  const content = isUtf8(bytes) ? { text: bytes.toString() } : { base64: bytes.toString('base64') };
  const { traceparent, ...metadata } = said;
  return {
    specversion: '1.0',
    id,
    source: '/torpor/bus',
    type,
    subject: vm,
    time: sentAt,
    datacontenttype: 'application/json',
    ...(traceparent !== undefined && { traceparent }),
    data: { ...metadata, ...content },
  };
}
