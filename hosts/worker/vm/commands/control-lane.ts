import { type ErrorBody, hasCode, toTorporError } from '../../../../schemas/errors.js';
import { parseStored } from '../../../../schemas/parsing/parse.js';
import { isSamePosition, orderOf } from '../../../../schemas/records/position.js';
import { type Cause, type ControlEntry, StoredControlEntry } from '../../../../schemas/records/vm.js';
import { deleteMessage, eachMessage, type Message } from '../../../../src/bus/storage/messages.js';
import { Outcome } from '../../../../src/bus/repositories/outcomes.js';
import { lastSeqOf, STREAM } from '../../../../src/bus/streams/definitions.js';
import { subjects } from '../../../../src/bus/streams/subjects.js';
import { rejected } from '../../../../src/lifecycle/transitions/requests.js';
import { readVmCommand } from '../../intake/read-command.js';
import type { Services } from '../../services.js';
import type { Ledger } from '../owned-record.js';

/** `seq` is its place in the lane, where commands arrive in any order. */
type Queued = { seq: number; cause: Cause } & (
  { command: ControlEntry['command'] } | { command: { subject: string }; refusal: ErrorBody }
);

/** A VM's queued commands, in the order in which the bus first stored them. */
export class ControlLane {
  #queued: Queued[] = [];
  /** The lane's newest entry, if it is done with and older ones are not. See `deleteUnlessNewest` for why it stays. */
  #doneSeq: number | undefined;
  #fromSeq = 0;
  #mayHaveMore = true;
  #isStale = false;
  /** Every command that was stored before this place in the inbox's stream has been read. */
  #completeTo = 0;

  constructor(
    private readonly services: Services,
    private readonly ledger: Ledger,
  ) {}

  /** Something may have arrived. */
  nudge(): void {
    this.#mayHaveMore = true;
  }

  /** Reads from the lane's start again, as the bus may have lost its tail and reused sequences. */
  rewind(): void {
    this.#isStale = this.#mayHaveMore = true;
  }

  /** The first command that has not been applied. Those that have, and those that cannot be, are deleted on the way. */
  async peek(): Promise<ControlEntry | undefined> {
    for (;;) {
      await this.#read();
      const applied = this.#queued.find((queued) => this.#isApplied(queued));
      const [first] = this.#queued;
      if (!first) return undefined;
      if (applied) await this.#remove(applied);
      else if (orderOf(first.cause) > this.#completeTo) await this.#catchUp(orderOf(first.cause));
      else if ('refusal' in first) await this.#refuse(first, first.refusal);
      else return { format: 1, cause: first.cause, command: first.command };
    }
  }

  /** Whether a command waits, once all that were stored before this place in the inbox's stream have been looked for. */
  async hasCommandBy(seq: number): Promise<boolean> {
    if (seq > this.#completeTo) await this.#catchUp(seq);
    return (await this.peek()) !== undefined;
  }

  /** The same for all that the bus has now. Gives the place of its latest message if no command waits. */
  async quietUpTo(): Promise<number | undefined> {
    const seq = await lastSeqOf(this.services.bus, STREAM.inbox);
    return (await this.hasCommandBy(seq + 1)) ? undefined : seq;
  }

  async hasDelete(): Promise<boolean> {
    this.nudge();
    await this.#read();
    return this.#queued.some((queued) => queued.command.subject === 'vm.delete' && !this.#isApplied(queued));
  }

  /** Whether the bus has a signal with this key that the VM has yet to be given. */
  async hasSignal(key: string): Promise<boolean> {
    await this.#catchUp((await lastSeqOf(this.services.bus, STREAM.inbox)) + 1);
    return this.#queued.some(
      (queued) =>
        !('refusal' in queued) &&
        queued.command.subject === 'vm.signal' &&
        queued.command.body.key === key &&
        !this.#isApplied(queued),
    );
  }

  /** A command leaves for the lane before it leaves the inbox's stream, so the lane is read second. */
  async #catchUp(seq: number): Promise<void> {
    await this.services.intake.takeEarlier(this.ledger.name, seq);
    this.nudge();
    await this.#read();
    this.#completeTo = seq;
  }

  async #read(): Promise<void> {
    const { bus } = this.services;
    if (this.#isStale) {
      [this.#queued, this.#doneSeq] = [[], undefined];
      [this.#fromSeq, this.#completeTo, this.#isStale] = [0, 0, false];
    }
    if (!this.#mayHaveMore) return;
    this.#mayHaveMore = false;
    const lane = subjects.control(this.ledger.name);
    for await (const message of eachMessage(bus, STREAM.control, lane, this.#fromSeq)) {
      const queued = this.#decode(message);
      if (queued) this.#queued.push(queued);
      else await deleteMessage(bus, STREAM.control, message.position.seq);
      this.#fromSeq = message.position.seq + 1;
    }
    this.#queued.sort(
      ({ cause: a }, { cause: b }) => orderOf(a) - orderOf(b) || a.position.seq - b.position.seq,
    );
  }

  #decode({ data, position: { seq } }: Message): Queued | undefined {
    let entry: StoredControlEntry;
    try {
      entry = parseStored(StoredControlEntry, data, 'control entry');
    } catch (error) {
      if (hasCode(error, 'incompatible')) throw error;
      this.services.log.error(
        { err: error, vm: this.ledger.name },
        'Something that is not a command was put in a control lane, and is dropped.',
      );
      return undefined;
    }
    const { cause, command } = entry;
    try {
      return { seq, cause, command: readVmCommand(command.subject, command.body) };
    } catch (error) {
      // A host of another release has queued it.
      return { seq, cause, command, refusal: toTorporError(error).toJSON() };
    }
  }

  #isApplied({ cause }: Queued): boolean {
    return isSamePosition(cause.position, this.ledger.record.control);
  }

  async #refuse(queued: Queued, error: ErrorBody): Promise<void> {
    const ledger = this.ledger;
    if (!(await new Outcome(this.services.bus, 'result', ledger.name, queued.cause).repeatIfSettled()))
      await ledger.commit(rejected(ledger.name, queued, error));
    await this.#remove(queued);
  }

  async #remove(queued: Queued): Promise<void> {
    const others = this.#queued.filter((other) => other !== queued);
    const done = [queued.seq, ...(this.#doneSeq === undefined ? [] : [this.#doneSeq])].sort((a, b) => a - b);
    const newest = Math.max(...done);
    const kept = others.length > 0 && others.every(({ seq }) => seq < newest) ? newest : undefined;
    for (const seq of done) if (seq !== kept) await deleteMessage(this.services.bus, STREAM.control, seq);
    [this.#queued, this.#doneSeq] = [others, kept];
  }
}
