// Version 1 knew a used id only by its response, which can now be removed early. This step records the ids apart.
import type { UsedId } from '../../../../schemas/records/agent.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import { isName, UNREADABLE_NAME } from '../../../../schemas/values/names.js';
import type { Bus } from '../../bus.js';
import { streamsOf } from '../../storage/stream.js';
import { encodeJson } from '../../stored.js';
import { subjects } from '../subjects.js';

export async function recordUsedIds(bus: Bus): Promise<void> {
  const { results, replies, ids } = streamsOf(bus);
  for (const kind of ['result', 'reply'] as const) {
    for await (const { subject, headers } of (kind === 'result' ? results : replies).each('>')) {
      const [name, id] = subject.split('.').slice(-2);
      const receipt = headerValue(headers, HEADER.receipt);
      if (receipt === undefined || !isName(id) || !(name === UNREADABLE_NAME || isName(name))) continue;
      const record: UsedId = { format: 1, receipt };
      await ids.publishAfter(subjects.usedId(kind, name, id), encodeJson(record), [], 0);
    }
  }
}
