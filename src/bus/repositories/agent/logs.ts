import { parseStored } from '../../../../schemas/parsing/parse.js';
import { LogRecord } from '../../../../schemas/records/agent.js';
import type { Position } from '../../../../schemas/records/position.js';
import { StreamBudget } from '../../storage/budget.js';
import type { Stream } from '../../storage/stream.js';
import { encodeJson } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';

export type LogWriter = (record: LogRecord) => Promise<void>;

/** What each VM's agent has printed, in pieces, by the VM's uid. */
export class Logs {
  constructor(private readonly stream: Stream) {}

  /** The VM's owner should keep one writer. Over the VM's budget, each write removes the oldest pieces. */
  writer(uid: string): LogWriter {
    const subject = subjects.log(uid);
    const budget = new StreamBudget(this.stream.bus, 'logs', subject);
    return (record) =>
      budget.appendOverOldest(subject, encodeJson(record), [], `${uid}-${record.run}-${record.end}`);
  }

  async last(uid: string): Promise<LogRecord | undefined> {
    const message = await this.stream.last(subjects.log(uid));
    return message && parseStored(LogRecord, message.data, 'log');
  }

  async *each(uid: string, afterSeq: number): AsyncGenerator<LogRecord & Position> {
    for await (const { data, position } of this.stream.each(subjects.log(uid), afterSeq + 1))
      yield { ...parseStored(LogRecord, data, 'log'), ...position };
  }

  deleteAll(uid: string): Promise<void> {
    return this.stream.deleteAll(subjects.log(uid));
  }
}
