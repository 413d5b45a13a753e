import { parseStored } from '../../../../schemas/parsing/parse.js';
import { GATEWAY_LIMITS, WebhookRecord } from '../../../../schemas/records/gateway.js';
import type { Stream } from '../../storage/stream.js';
import { encodeJson } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';

const MAX_BODIES: number = GATEWAY_LIMITS.webhookBodies;
/** Each new record removes up to this many old records. With more than 1, an excess of records shrinks. */
const FORGOTTEN_PER_BODY = 2;

export interface FirstSeen {
  event: string;
  timeMs: number;
}

/** The digests of the signed webhook bodies that gateways have seen, so that a replayed one is recognised. */
export class WebhookBodies {
  constructor(private readonly stream: Stream) {}

  /** Records that a body came with this event name, unless it came before. Returns what is recorded. */
  async record(digest: string, event: string, maxBodies = MAX_BODIES): Promise<FirstSeen> {
    const subject = subjects.webhookBodies(digest);
    const data = encodeJson({ format: 1, event } satisfies WebhookRecord);
    for (;;) {
      const seq = await this.stream.publishAfter(subject, data, [], 0, 'refuse');
      if (seq !== undefined) {
        await this.#forgetUpTo(seq - maxBodies);
        return { event, timeMs: Date.now() };
      }
      const first = await this.stream.last(subject);
      if (!first) continue;
      const record = parseStored(WebhookRecord, first.data, 'record of a webhook');
      return { event: record.event, timeMs: first.position.timeUs / 1000 };
    }
  }

  /** Deletes a few records up to `seq`. The stream cannot drop its oldest by itself, as it also holds dead letters. */
  async #forgetUpTo(seq: number): Promise<void> {
    for (let count = 0; seq > 0 && count < FORGOTTEN_PER_BODY; count++) {
      const oldest = await this.stream.next(subjects.webhookBodies());
      if (!oldest || oldest.position.seq > seq) return;
      await this.stream.delete(oldest.position.seq);
    }
  }
}
