// The events that the log of webhook deliveries keeps for a replay. Their stream drops its oldest parts when it is
// full, so an entry can outlive its payload.
import { createHash } from 'node:crypto';
import { LIMITS } from '../../../../schemas/limits.js';
import { parseStored } from '../../../../schemas/parsing/parse.js';
import { EventRecord, type PayloadReference } from '../../../../schemas/records/webhook-log.js';
import type { Stream } from '../../storage/stream.js';
import { encodeJson } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';

const { partBytes } = LIMITS;
const NEW_LINE = 0x0a;

export interface KeptEvent {
  record: EventRecord;
  payload: Buffer;
}

export class WebhookPayloads {
  constructor(private readonly stream: Stream) {}

  /** Returns the reference at once, so that an entry can have it before `store` is called. */
  prepare({ record, payload }: KeptEvent): { reference: PayloadReference; store: () => Promise<void> } {
    const whole = Buffer.concat([encodeJson(record), Buffer.of(NEW_LINE), payload]);
    const [digest, parts] = [digestOf(whole), Math.ceil(whole.length / partBytes)];
    const store = async (): Promise<void> => {
      for (let index = 0; index < parts; index++) {
        const part = whole.subarray(index * partBytes, (index + 1) * partBytes);
        await this.stream.append(subjects.payload(digest, index), part);
      }
    };
    return { reference: { digest, parts, bytes: payload.length }, store };
  }

  /** Undefined if a part is gone. */
  async read({ digest, parts }: PayloadReference): Promise<KeptEvent | undefined> {
    const pieces: Uint8Array[] = [];
    for (let index = 0; index < parts; index++) {
      const part = await this.stream.last(subjects.payload(digest, index));
      if (!part) return undefined;
      pieces.push(part.data);
    }
    const whole = Buffer.concat(pieces);
    if (digestOf(whole) !== digest) return undefined;
    const end = whole.indexOf(NEW_LINE);
    const record = parseStored(EventRecord, whole.subarray(0, end), "webhook's event");
    return { record, payload: whole.subarray(end + 1) };
  }
}

function digestOf(bytes: Buffer): string {
  return createHash('sha256').update(bytes).digest('hex').slice(0, 32);
}
