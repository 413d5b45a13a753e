// Version 1 knew a used id only by its response, which can now be removed early. This step records the ids apart.
import type { UsedId } from '../../../../schemas/records/agent.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import { isName, UNREADABLE_NAME } from '../../../../schemas/values/names.js';
import type { Bus } from '../../bus.js';
import { eachMessage, publishAfter } from '../../storage/messages.js';
import { encodeJson } from '../../stored.js';
import { STREAM } from '../definitions.js';
import { subjects } from '../subjects.js';

const RESPONSES = [
  ['result', STREAM.results],
  ['reply', STREAM.replies],
] as const;

export async function recordUsedIds(bus: Bus): Promise<void> {
  for (const [kind, stream] of RESPONSES) {
    for await (const { subject, headers } of eachMessage(bus, stream, '>')) {
      const [name, id] = subject.split('.').slice(-2);
      const receipt = headerValue(headers, HEADER.receipt);
      if (receipt === undefined || !isName(id) || !(name === UNREADABLE_NAME || isName(name))) continue;
      const record: UsedId = { format: 1, receipt };
      await publishAfter(bus, subjects.usedId(kind, name, id), encodeJson(record), [], 0);
    }
  }
}
