// Commands are stored among the messages, so that one sequence orders both. Each is checked here and moved to its VM's
// control lane, or refused with a result. Any host may take any command, and two may take the same one.
import pLimit, { type LimitFunction } from 'p-limit';
import { type TorporError, toTorporError } from '../../../schemas/errors.js';
import type { Cause } from '../../../schemas/records/vm.js';
import type { Bus } from '../../../src/bus/bus.js';
import { appendCommand } from '../../../src/bus/repositories/control.js';
import { publishEvent } from '../../../src/bus/repositories/events.js';
import {
  causeOf,
  deleteUnlessNewest,
  eachMessage,
  getMessage,
  type Message,
} from '../../../src/bus/storage/messages.js';
import { Outcome } from '../../../src/bus/repositories/outcomes.js';
import { lastSeqOf, STREAM } from '../../../src/bus/streams/definitions.js';
import { PREFIX, subjects } from '../../../src/bus/streams/subjects.js';
import { rejection } from '../../../src/lifecycle/transitions/change.js';
import { runBusCommand } from './bus-commands.js';
import { readCommand, type Reading } from './read-command.js';
import type { OnStep } from '../steps.js';

/** With more than this waiting for one name, its arrivals would keep those of other VMs from being handled. */
const MOST_WAITING = 8;

/** A command that this host is taking. */
interface Taking {
  /** It is in its lane or has its result. */
  routed: Promise<unknown>;
  /** It has left the inbox's stream too. */
  removed: Promise<void>;
}

export class Intake {
  readonly #taking = new Map<number, Taking>();
  /** The commands for one name take turns, or they would contend for the end of its lane. */
  readonly #turns = new Map<string, LimitFunction>();
  /** For each name that is flooded with commands, the sequence of its latest arrival. */
  readonly #floods = new Map<string, number>();

  constructor(
    private readonly bus: Bus,
    private readonly step: OnStep,
  ) {}

  /** Takes the command at this place in the inbox's stream, if it is still there. One of a flood is taken later. */
  async takeAt(seq: number): Promise<void> {
    const message = await getMessage(this.bus, STREAM.inbox, { seq });
    if (!message) return;
    const reading = readCommand(message);
    const { name } = reading;
    if (this.#floods.has(name) || (this.#turns.get(name)?.pendingCount ?? 0) >= MOST_WAITING) {
      this.#noteFlood(name, seq);
      return;
    }
    // No VM's owner runs this command, so the earlier ones must be taken here to keep the order.
    if ('forBus' in reading) await this.takeEarlier(name, seq);
    await this.#take(message, reading).routed;
  }

  /**
   * Returns once each command for the VM that was stored before `seq` is in its lane. It takes them itself, so it
   * waits for no other host, and for no other VM's commands.
   */
  async takeEarlier(vm: string, seq: number): Promise<void> {
    for await (const message of eachMessage(this.bus, STREAM.inbox, subjects.commands)) {
      if (message.position.seq >= seq) return;
      const reading = readCommand(message);
      // A snapshot's or a template's delete may be what a later command of this VM's counts on.
      const isShared = 'forBus' in reading && !('vm' in reading.forBus.body);
      if (reading.name === vm || isShared) await this.#take(message, reading).routed;
    }
  }

  /** For the commands whose arrival the bus has lost, or that a host which is gone had put off. */
  async takeAll(): Promise<void> {
    const endSeq = await lastSeqOf(this.bus, STREAM.inbox);
    for await (const message of eachMessage(this.bus, STREAM.inbox, subjects.commands)) {
      if (message.position.seq > endSeq) return;
      await this.#take(message, readCommand(message)).routed;
    }
  }

  /** A delete that the inbox's stream had no room for. It comes after all that is stored there now. */
  async takeUrgent(stored: Message): Promise<void> {
    const message = { ...stored, subject: stored.subject.replace(PREFIX.urgent, '') };
    const afterSeq = await lastSeqOf(this.bus, STREAM.inbox);
    await this.#route(message, readCommand(message), { afterSeq });
  }

  #noteFlood(name: string, seq: number): void {
    const latest = this.#floods.get(name);
    this.#floods.set(name, Math.max(latest ?? 0, seq));
    if (latest !== undefined) return;
    const drain = async (): Promise<void> => {
      try {
        for (let taken = 0; taken !== this.#floods.get(name);) {
          taken = this.#floods.get(name) ?? 0;
          await this.takeEarlier(name, taken + 1);
        }
      } finally {
        this.#floods.delete(name);
      }
    };
    // If this fails, the periodic `takeAll` finds the commands that are left.
    drain().catch(() => undefined);
  }

  #take(message: Message, reading: Reading): Taking {
    const [{ seq }, { name }] = [message.position, reading];
    const known = this.#taking.get(seq);
    if (known) return known;
    const inTurn = this.#turns.get(name) ?? pLimit(1);
    this.#turns.set(name, inTurn);
    const remove = (): Promise<Message | undefined> => deleteUnlessNewest(this.bus, STREAM.inbox, message);
    const routed = inTurn(() => this.#route(message, reading)).then(remove);
    const removed = routed
      .then(async (first) => {
        for (let older = first; older; older = await remove())
          await this.#take(older, readCommand(older)).removed;
      })
      .finally(() => {
        this.#taking.delete(seq);
        if (inTurn.activeCount + inTurn.pendingCount === 0) this.#turns.delete(name);
      });
    // If this fails, the periodic `takeAll` finds the commands that are left.
    removed.catch(() => undefined);
    this.#taking.set(seq, { routed, removed });
    return { routed, removed };
  }

  async #route(message: Message, reading: Reading, order: Pick<Cause, 'afterSeq'> = {}): Promise<void> {
    const bus = this.bus;
    const { id, position, traceparent } = causeOf(message);
    const cause = { id, position, traceparent, ...order };
    const outcome = new Outcome(bus, 'result', reading.name, cause);
    const reject = async (error: TorporError): Promise<void> => {
      if (await outcome.repeatIfSettled()) return;
      await publishEvent(bus, rejection(message.subject.slice(0, 80), reading.name, cause, error.toJSON()));
      await outcome.settleJson({ ok: false, error: error.toJSON() });
    };
    if ('error' in reading) return reject(reading.error);

    try {
      if ('forVm' in reading) {
        await appendCommand(bus, { format: 1, cause, command: reading.forVm });
        await this.step('intake:appended', reading.name);
      } else if (!(await outcome.repeatIfSettled())) {
        await runBusCommand(bus, reading.forBus, cause, (result) =>
          outcome.settleJson({ ok: true, ...result }),
        );
      }
    } catch (error) {
      if (bus.closed.aborted) throw error;
      // Anything else would fail again, and hold up the commands behind it.
      await reject(toTorporError(error));
    }
  }
}
