import { SignalRecord, WaitRecord } from '../../../../schemas/records/agent.js';
import type { SendSignal } from '../../../../schemas/commands/table.js';
import { TorporError } from '../../../../schemas/errors.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { isAfter, isSamePosition, type Position, positionKey } from '../../../../schemas/records/position.js';
import type { Cause } from '../../../../schemas/records/vm.js';
import { List } from '../../../../src/bus/storage/list.js';
import { STREAM } from '../../../../src/bus/streams/definitions.js';
import { subjects } from '../../../../src/bus/streams/subjects.js';
import { liveVm } from '../../../../src/lifecycle/transitions/change.js';
import { signalled } from '../../../../src/lifecycle/transitions/requests.js';
import type { OperationOf } from '../../../../schemas/guest/agent-requests.js';
import { sha256 } from '../../../snapshots/format/manifest.js';
import type { Services } from '../../services.js';
import type { ControlLane } from '../commands/control-lane.js';
import type { Ledger } from '../owned-record.js';
import type { Turn } from '../messages/turn.js';

/** At the limit, signals that nobody has taken for this long make room. */
const KEPT_MS = LIMITS.outcomeDays * 86_400_000;

interface Lists {
  uid: string;
  signals: List<SignalRecord>;
  waits: List<WaitRecord>;
}

/** Each signal ends one wait. How a wait ended is kept, so that a retry or replay of its message is told the same. */
export class Waits {
  #lists: Lists | undefined;
  #trimmedTo: Position | undefined;

  constructor(
    private readonly services: Services,
    private readonly ledger: Ledger,
    private readonly control: ControlLane,
  ) {}

  /** `isAwaited`: the agent has a wait open on the key. */
  async signal({ key, data }: SendSignal, cause: Cause, isAwaited: boolean): Promise<void> {
    const { signals } = this.#own;
    const standing = await signals.all();
    const isFirst = !standing.some((each) => each.key === key && isAfter(cause.position, each.sentBy));
    if (!standing.some(({ sentBy }) => isSamePosition(sentBy, cause.position))) {
      if (standing.length >= LIMITS.signals)
        await signals.removeWhere(({ sentBy }) => Date.now() - sentBy.timeUs / 1000 > KEPT_MS);
      if ((await signals.all()).length >= LIMITS.signals)
        throw new TorporError(
          'queue_full',
          `${this.ledger.name} has ${LIMITS.signals} signals that no wait has taken, which is the limit. Check their keys.`,
        );
      await signals.add({ format: 1, key, data, sentBy: cause.position }, positionKey(cause.position));
    }
    await this.ledger.commit(signalled(this.ledger.vm, key, cause, isAwaited && isFirst));
  }

  /** Undefined while it must go on waiting. */
  async end(
    { key, index, untilMs }: OperationOf<'wait'>,
    turn: Turn,
  ): Promise<{ timedOut: boolean; data?: unknown } | undefined> {
    const { signals, waits } = this.#own;
    const message = turn.message.position;
    const ended = await waits.all();
    const own = ended.filter(
      (each) => isSamePosition(each.message, message) && each.key === key && each.index === index,
    );
    // A lost host's record of a time-out can arrive while the next owner still waits. No agent was told of that one.
    let wait = own.find(({ signal }) => signal) ?? own[0];
    if (!wait) {
      // A wait that the first run of a message never made must not hold up its replay.
      if (turn.isReplay) return { timedOut: true };
      await this.#dropTaken(ended);
      const signal = (await signals.all()).find((each) => each.key === key) ?? null;
      if (!signal && Date.now() < (untilMs ?? Infinity)) return undefined;
      // A host that was busy or cut off finds the time-out due before it has run a signal that came in time.
      if (!signal && (await this.control.hasSignal(key))) return undefined;
      wait = { format: 1, message, key, index, signal };
      await waits.add(wait, sha256(Buffer.from(JSON.stringify([message, key, index, signal?.sentBy]))));
      await this.services.step('wait:recorded', this.ledger.name);
    }
    await this.#dropTaken([wait]);
    return { timedOut: !wait.signal, data: wait.signal?.data };
  }

  /** Forgets the waits of messages that no recovery can replay. */
  async advance(): Promise<void> {
    const cursor = liveVm(this.ledger.record)?.stored.inbox;
    // The first cursor was dealt with by the owner that stored it, and is not worth delaying a wake for.
    const isNew = cursor && this.#trimmedTo && !isSamePosition(cursor, this.#trimmedTo);
    this.#trimmedTo = cursor;
    if (!isNew) return;
    const { waits } = this.#own;
    await this.#dropTaken(await waits.all());
    await waits.removeWhere(({ message }) => !isAfter(message, cursor));
  }

  /** A crash can come between a wait's record and the removal of its signal. */
  async #dropTaken(waits: WaitRecord[]): Promise<void> {
    const taken = new Set(waits.flatMap(({ signal }) => (signal ? [positionKey(signal.sentBy)] : [])));
    if (taken.size > 0) await this.#own.signals.removeWhere(({ sentBy }) => taken.has(positionKey(sentBy)));
  }

  get #own(): Lists {
    const { uid } = this.ledger.vm;
    const { bus } = this.services;
    if (this.#lists?.uid !== uid) {
      const signals = new List(bus, STREAM.signals, subjects.signals(uid), SignalRecord);
      this.#lists = { uid, signals, waits: new List(bus, STREAM.signals, subjects.waits(uid), WaitRecord) };
    }
    return this.#lists;
  }
}
