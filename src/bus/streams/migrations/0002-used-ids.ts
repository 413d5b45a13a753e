// Version 1 knew an id only by its outcome, which can now be removed early to make room.
import type { UsedId } from '../../../../schemas/records/agent.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import { isName, UNREADABLE_NAME } from '../../../../schemas/values/names.js';
import type { Bus } from '../../bus.js';
import { eachMessage, encodeJson, publishAfter } from '../../storage/messages.js';
import { STREAM } from '../definitions.js';
import { subjects } from '../subjects.js';

const OUTCOMES = [
  ['result', STREAM.results],
  ['reply', STREAM.replies],
] as const;

export async function recordUsedIds(bus: Bus): Promise<void> {
  for (const [kind, stream] of OUTCOMES) {
    for await (const { subject, headers } of eachMessage(bus, stream, '>')) {
      const [name, id] = subject.split('.').slice(-2);
      const receipt = headerValue(headers, HEADER.receipt);
      if (receipt === undefined || !isName(id) || !(name === UNREADABLE_NAME || isName(name))) continue;
      const record: UsedId = { format: 1, receipt };
      await publishAfter(bus, subjects.usedId(kind, name, id), encodeJson(record), [], 0);
    }
  }
}
