import { BUDGETS, MESSAGE_OVERHEAD_BYTES } from '../../../../schemas/budgets.js';
import { TorporError } from '../../../../schemas/errors.js';
import { LIMITS, MIB } from '../../../../schemas/limits.js';
import type { ControlEntry } from '../../../../schemas/records/control-entry.js';
import { orderOf } from '../../../../schemas/records/position.js';
import { type HeaderList, headerValue } from '../../../../schemas/values/headers.js';
import { StreamBudget } from '../../storage/budget.js';
import { Queue } from '../../storage/queue.js';
import { encodeJson, type Message } from '../../stored.js';
import { STREAM } from '../../streams/definitions.js';
import { subjects } from '../../streams/subjects.js';

/** The share of the stream that only deletes may use. */
const RESERVE = 1 / 8;
/** Each command counts for at least this much, which limits how many a VM can queue. */
const MIN_BYTES = Math.floor(BUDGETS.control / LIMITS.queuedCommands);
/** Each entry has this header: the highest sequence in the inbox's stream that any command in the lane came from. */
const NEWEST_HEADER = 'Torpor-Newest';

/** Each VM's control lane, where its checked commands wait until its owner has applied them. */
export class ControlLanes extends Queue {
  /**
   * Appends a command to its VM's lane, or throws `queue_full`. The budget does not apply to a delete, nor to a command
   * that is older than one in the lane, as another host may have appended it already. The owner skips a second copy.
   */
  async append(entry: ControlEntry): Promise<void> {
    const { subject, body } = entry.command;
    const lane = subjects.control(body.vm);
    const data = encodeJson(entry);
    const order = orderOf(entry.cause);
    // The budget adds the overhead back, and exactly `LIMITS.queuedCommands` small commands must fit.
    const bytes = Math.max(data.length, MIN_BYTES) - MESSAGE_OVERHEAD_BYTES;
    for (let seq; seq === undefined;) {
      const budget = new StreamBudget(this.stream.bus, 'control', lane);
      const [last, isStreamFull] = await Promise.all([
        budget.newest(),
        this.stream.isFullerThan(1 - RESERVE),
      ]);
      const newest = Number(headerValue(last?.headers ?? [], NEWEST_HEADER) ?? -1);
      const isCounted = subject !== 'vm.delete' && order > newest;
      if (isCounted && (isStreamFull || !(await budget.hasRoom(bytes)))) throw noRoom(body.vm, isStreamFull);
      const headers: HeaderList = [[NEWEST_HEADER, String(Math.max(newest, order))]];
      seq = await budget.charge(bytes, (tally) =>
        this.stream.publishAfter(lane, data, [...headers, ...tally], last?.position.seq ?? 0, 'refuse'),
      );
    }
  }

  each(vm: string, fromSeq = 0): AsyncGenerator<Message> {
    return this.stream.each(subjects.control(vm), fromSeq);
  }

  /**
   * `deleteUnlessNewest` for an owner that knows its whole lane, and so needs no reads. Deletes the `done` entries,
   * but keeps the lane's newest while older ones are `waiting`. Returns that one, to be passed again in `done`.
   */
  async deleteDone(done: number[], waiting: number[]): Promise<number | undefined> {
    const newest = Math.max(...done);
    const kept = waiting.length > 0 && waiting.every((seq) => seq < newest) ? newest : undefined;
    for (const seq of done.toSorted((a, b) => a - b)) if (seq !== kept) await this.delete(seq);
    return kept;
  }
}

function noRoom(vm: string, isStreamFull: boolean): TorporError {
  const why = isStreamFull
    ? `the stream ${STREAM.control} is full. Try again later, or raise its limit`
    : `a VM queues at most ${LIMITS.queuedCommands} commands and ${BUDGETS.control / MIB} MiB. Wait for some to finish`;
  return new TorporError('queue_full', `The command for ${vm} was not queued: ${why}.`);
}
