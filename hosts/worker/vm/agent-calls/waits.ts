import type { SendSignal } from '../../../../schemas/commands/vm/signal.js';
import { TorporError } from '../../../../schemas/errors.js';
import { type OperationOf, SET_ASIDE } from '../../../../schemas/guest/agent-requests.js';
import { LIMITS } from '../../../../schemas/limits.js';
import type { WaitRecord } from '../../../../schemas/records/agent.js';
import type { Cause } from '../../../../schemas/records/cause.js';
import { isAfter, isSamePosition, type Position, positionKey } from '../../../../schemas/records/position.js';
import type { Aside } from '../../../../schemas/records/vm.js';
import type { SignalLists } from '../../../../src/bus/repositories/agent/signals.js';
import { asideAt, assertMaySetAside } from '../../../../src/lifecycle/transitions/asides.js';
import { signalled } from '../../../../src/lifecycle/transitions/commands.js';
import { sha256 } from '../../../snapshots/format/manifest.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import type { Turn } from '../messages/turn.js';

/** At the limit, signals that nobody has taken for this long make room. */
const KEPT_MS = LIMITS.outcomeDays * 86_400_000;

type Wait = NonNullable<Aside['wait']>;

interface Ending {
  timedOut: boolean;
  data?: unknown;
}

export interface WaitsDeps extends Pick<ActorServices, 'record' | 'step'>, BusWith<'signals'> {
  control: () => { hasSignal(key: string): Promise<boolean> };
}

/** Each signal ends one wait. How a wait ended is kept, so that a retry or replay of its message is told the same. */
export class Waits {
  #openLists: SignalLists | undefined;
  #trimmedTo: Position | undefined;

  constructor(private readonly deps: WaitsDeps) {}

  /** Stores a signal for the next wait on its key. `isAwaited` says that the agent has such a wait open. */
  async signal({ key, data }: SendSignal, cause: Cause, isAwaited: boolean): Promise<void> {
    const { signals } = this.#lists;
    const stored = await signals.all();
    const isFirst = !stored.some((each) => each.key === key && isAfter(cause.position, each.sentBy));
    if (!stored.some(({ sentBy }) => isSamePosition(sentBy, cause.position))) {
      if (stored.length >= LIMITS.signals)
        await signals.removeWhere(({ sentBy }) => Date.now() - sentBy.timeUs / 1000 > KEPT_MS);
      if ((await signals.all()).length >= LIMITS.signals)
        throw new TorporError(
          'queue_full',
          `${this.deps.record.name} has ${LIMITS.signals} signals that no wait has taken, which is the limit. Check their keys.`,
        );
      await signals.add({ format: 1, key, data, sentBy: cause.position }, positionKey(cause.position));
    }
    await this.deps.record.commit(signalled(this.deps.record.vm, key, cause, isAwaited && isFirst));
  }

  /** Gives how a wait ends, or undefined while the agent must go on waiting. */
  async end(wait: OperationOf<'wait'>, turn: Turn): Promise<Ending | typeof SET_ASIDE | undefined> {
    const { record } = this.deps;
    const message = turn.cause.position;
    const ended = await this.#find(message, wait);
    if (ended && (ended.returns ?? 0) <= turn.returns) return this.#endingOf(ended);
    if (turn.isReplay) {
      // A wait that the first run of a message never made must not hold up its replay.
      return wait.aside && asideAt(record.vm, message) ? SET_ASIDE : { timedOut: true };
    }
    if (wait.aside) {
      assertMaySetAside(record.value, message);
      return SET_ASIDE;
    }
    const taken = ended ?? (await this.#take(message, wait));
    return taken && this.#endingOf(taken);
  }

  /** Whether the wait of a message that is set aside has ended. */
  async endAside({ position, wait, returns }: Aside & { wait: Wait }): Promise<boolean> {
    const ended =
      (await this.#find(position, wait)) ?? (await this.#take(position, wait, returns.length + 1));
    if (ended) await this.#dropTaken([ended]);
    return ended !== undefined;
  }

  /** Like `end`, for a wait on other agents. Only a time-out is recorded, as the answers themselves are on the bus. */
  async endAnswers(wait: Wait, turn: Turn, haveCome: () => Promise<boolean>): Promise<Ending | undefined> {
    const { key, index, untilMs } = wait;
    const message = turn.cause.position;
    if (await this.#find(message, wait)) return { timedOut: true };
    if (await haveCome()) return { timedOut: false };
    if (!turn.isReplay && Date.now() < (untilMs ?? Infinity)) return undefined;
    if (!turn.isReplay) await this.#record({ format: 1, message, key, index, signal: null });
    return { timedOut: true };
  }

  async #find(message: Position, { key, index }: Wait): Promise<WaitRecord | undefined> {
    const own = (await this.#lists.waits.all()).filter(
      (each) => isSamePosition(each.message, message) && each.key === key && each.index === index,
    );
    // A lost host's record of a time-out can arrive while the next owner still waits. No agent was told of
    // that time-out, so a record with a signal wins.
    return own.find(({ signal }) => signal) ?? own[0];
  }

  /** Ends the wait with the first signal on its key, or with a time-out if that is due. */
  async #take(
    message: Position,
    { key, index, untilMs }: Wait,
    returns?: number,
  ): Promise<WaitRecord | undefined> {
    const { signals, waits } = this.#lists;
    await this.#dropTaken(await waits.all());
    const signal = (await signals.all()).find((each) => each.key === key) ?? null;
    if (!signal && Date.now() < (untilMs ?? Infinity)) return undefined;
    // A signal that came in time may still be queued, if the host was busy or cut off. It beats the time-out.
    if (!signal && (await this.deps.control().hasSignal(key))) return undefined;
    const wait = { format: 1, message, key, index, signal, returns } as const;
    await this.#record(wait);
    return wait;
  }

  async #record(wait: WaitRecord): Promise<void> {
    const { message, key, index, signal } = wait;
    await this.#lists.waits.add(
      wait,
      sha256(Buffer.from(JSON.stringify([message, key, index, signal?.sentBy]))),
    );
    await this.deps.step('wait:recorded', this.deps.record.name);
  }

  async #endingOf(wait: WaitRecord): Promise<Ending> {
    await this.#dropTaken([wait]);
    return { timedOut: !wait.signal, data: wait.signal?.data };
  }

  /** Forgets the waits of messages that no recovery can replay. */
  async advance(): Promise<void> {
    const cursor = this.deps.record.liveVm?.stored.inbox;
    // The first cursor seen is skipped, so as not to delay a wake. The owner that stored it has trimmed up to it.
    const isNew = cursor && this.#trimmedTo && !isSamePosition(cursor, this.#trimmedTo);
    this.#trimmedTo = cursor;
    if (!isNew) return;
    const { waits } = this.#lists;
    await this.#dropTaken(await waits.all());
    const { vm } = this.deps.record;
    await waits.removeWhere(({ message }) => !isAfter(message, cursor) && !asideAt(vm, message));
  }

  /** Removes the signals that these waits took. A crash can come between a wait's record and that removal. */
  async #dropTaken(waits: WaitRecord[]): Promise<void> {
    const taken = new Set(waits.flatMap(({ signal }) => (signal ? [positionKey(signal.sentBy)] : [])));
    if (taken.size > 0) await this.#lists.signals.removeWhere(({ sentBy }) => taken.has(positionKey(sentBy)));
  }

  get #lists(): SignalLists {
    const { uid } = this.deps.record.vm;
    if (this.#openLists?.uid !== uid) this.#openLists = this.deps.bus.signals.open(uid);
    return this.#openLists;
  }
}
