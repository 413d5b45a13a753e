import { PromoteVm } from '../../../../schemas/commands/vm/promote.js';
import { type ErrorBody, hasCode, toTorporError } from '../../../../schemas/errors.js';
import { parseStored } from '../../../../schemas/parsing/parse.js';
import type { Cause } from '../../../../schemas/records/cause.js';
import { type ControlEntry, StoredControlEntry } from '../../../../schemas/records/control-entry.js';
import { isSamePosition, orderOf } from '../../../../schemas/records/position.js';
import type { Message } from '../../../../src/bus/stored.js';
import { rejected } from '../../../../src/lifecycle/transitions/commands.js';
import { readVmCommand } from '../../intake/read-command.js';
import type { ActorServices, BusWith } from '../actor-services.js';

export type ControlLaneDeps = Pick<ActorServices, 'intake' | 'log' | 'messageRun' | 'record'> &
  BusWith<'control' | 'inbox' | 'results'>;

/** `seq` is the command's place in the lane, where commands arrive in any order. */
type Queued = { seq: number; cause: Cause } & (
  { command: ControlEntry['command'] } | { command: { subject: string }; refusal: ErrorBody }
);

/** A VM's queued commands, in the order in which the bus first stored them. */
export class ControlLane {
  #queued: Queued[] = [];
  /** The lane's newest entry, if it has been dealt with and older ones have not. See `deleteDone`. */
  #doneSeq: number | undefined;
  #fromSeq = 0;
  #mayHaveMore = true;
  #isStale = false;
  /** Every command that was stored before this place in the inbox's stream has been read. */
  #readUpToSeq = 0;

  constructor(private readonly deps: ControlLaneDeps) {}

  /** Notes that a command may have arrived. */
  nudge(): void {
    this.#mayHaveMore = true;
  }

  /** Reads from the lane's start again, as the bus may have lost its tail and reused sequences. */
  rewind(): void {
    this.#isStale = this.#mayHaveMore = true;
  }

  /** Reads the lane, and acts on nothing in it. */
  readAhead(): Promise<void> {
    return this.#read();
  }

  /** The first command that has not been applied. Those that have, and those that cannot be, are deleted on the way. */
  async peek(): Promise<ControlEntry | undefined> {
    for (;;) {
      await this.#read();
      const applied = this.#queued.find((queued) => this.#isApplied(queued));
      const [first] = this.#queued;
      if (!first) return undefined;
      if (applied) await this.#remove(applied);
      else if (orderOf(first.cause) > this.#readUpToSeq) await this.#catchUp(orderOf(first.cause));
      else if ('refusal' in first) await this.#refuse(first, first.refusal);
      else return { format: 1, cause: first.cause, command: first.command };
    }
  }

  /** Whether a command waits, once all that were stored before this place in the inbox's stream have been looked for. */
  async hasCommandBy(seq: number): Promise<boolean> {
    const isKnown = !this.#isStale && this.deps.messageRun.covers(this.#readUpToSeq, seq);
    if (isKnown) this.#readUpToSeq = Math.max(this.#readUpToSeq, seq);
    else if (seq > this.#readUpToSeq) await this.#catchUp(seq);
    return (await this.peek()) !== undefined;
  }

  /** Gives the last sequence of the inbox's stream if no command waits, among all that the bus has now. */
  async quietUpTo(): Promise<number | undefined> {
    const seq = await this.deps.bus.inbox.lastSeq();
    return (await this.hasCommandBy(seq + 1)) ? undefined : seq;
  }

  async hasDelete(): Promise<boolean> {
    this.nudge();
    await this.#read();
    return this.#queued.some((queued) => queued.command.subject === 'vm.delete' && !this.#isApplied(queued));
  }

  /** Whether the bus has a signal with this key that the VM has yet to be given. */
  async hasSignal(key: string): Promise<boolean> {
    await this.#catchUp((await this.deps.bus.inbox.lastSeq()) + 1);
    const waiting = this.#queued.filter((queued) => !this.#isApplied(queued));
    const commands = waiting.flatMap((queued) => ('refusal' in queued ? [] : [queued.command]));
    return commands.some(({ subject, body }) => subject === 'vm.signal' && body.key === key);
  }

  /** The forks that a `vm.promote` names, among all the commands that the bus has for this VM now. */
  async queuedPromotions(): Promise<Set<string>> {
    const { bus, intake, record } = this.deps;
    await intake.takeEarlier(record.name, (await bus.inbox.lastSeq()) + 1);
    const forks = new Set<string>();
    for await (const { data } of bus.control.each(record.name)) {
      const { subject, body } = parseStored(StoredControlEntry, data, 'control entry').command;
      const fork = subject === 'vm.promote' ? PromoteVm.safeParse(body).data?.fork : undefined;
      if (fork !== undefined) forks.add(fork);
    }
    return forks;
  }

  /** Has the intake move the commands before `seq` from the inbox's stream to the lane, and only then reads it. */
  async #catchUp(seq: number): Promise<void> {
    await this.deps.intake.takeEarlier(this.deps.record.name, seq);
    this.nudge();
    await this.#read();
    this.#readUpToSeq = seq;
  }

  async #read(): Promise<void> {
    const { bus } = this.deps;
    if (this.#isStale) {
      this.#queued = [];
      this.#doneSeq = undefined;
      this.#fromSeq = 0;
      this.#readUpToSeq = 0;
      this.#isStale = false;
    }
    if (!this.#mayHaveMore) return;
    this.#mayHaveMore = false;
    for await (const message of bus.control.each(this.deps.record.name, this.#fromSeq)) {
      const queued = this.#decode(message);
      if (queued) this.#queued.push(queued);
      else await bus.control.delete(message.position.seq);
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
      const message = 'Something that is not a command was put in a control lane, and is dropped.';
      this.deps.log.error({ err: error, vm: this.deps.record.name }, message);
      return undefined;
    }
    const { cause, command } = entry;
    try {
      return { seq, cause, command: readVmCommand(command.subject, command.body) };
    } catch (error) {
      // A host of another release has queued a command that this one cannot run.
      return { seq, cause, command, refusal: toTorporError(error).toJSON() };
    }
  }

  #isApplied({ cause }: Queued): boolean {
    return isSamePosition(cause.position, this.deps.record.value.control);
  }

  async #refuse(queued: Queued, error: ErrorBody): Promise<void> {
    const { record } = this.deps;
    if (!(await this.deps.bus.results.slot(record.name, queued.cause).repeatIfSettled()))
      await record.commit(rejected(record.name, queued, error));
    await this.#remove(queued);
  }

  async #remove(queued: Queued): Promise<void> {
    const others = this.#queued.filter((other) => other !== queued);
    const done = this.#doneSeq === undefined ? [queued.seq] : [queued.seq, this.#doneSeq];
    const waiting = others.map(({ seq }) => seq);
    this.#doneSeq = await this.deps.bus.control.deleteDone(done, waiting);
    this.#queued = others;
  }
}
