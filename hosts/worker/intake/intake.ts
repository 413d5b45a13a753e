// Commands are stored among the messages, so that one sequence orders both. Each is checked here and moved to its VM's
// control lane, or refused with a result. That is called taking it. Any host may take any command, even
// one that another host is taking. A command that needs no VM's owner is run here instead of being moved.
import pLimit, { type LimitFunction } from 'p-limit';
import { type TorporError, toTorporError } from '../../../schemas/errors.js';
import type { Cause } from '../../../schemas/records/cause.js';
import type { Bus } from '../../../src/bus/bus.js';
import { causeOf, type Message } from '../../../src/bus/stored.js';
import { rejection } from '../../../src/lifecycle/transitions/change.js';
import type { OnStep } from '../steps.js';
import { type HandlerBus, runBusCommand } from './bus-commands.js';
import { type ParsedCommand, readCommand } from './read-command.js';

/** Beyond this many waiting commands, a name counts as flooded: its arrivals would block those of other VMs. */
const MAX_WAITING = 8;

/** The progress of a command that this host is taking. */
interface Progress {
  /** Resolves when the command is in its lane or has its result. */
  routed: Promise<unknown>;
  /** Resolves when the command has also been deleted from the inbox's stream. */
  removed: Promise<void>;
}

export class Intake {
  readonly #inProgress = new Map<number, Progress>();
  /** The commands for one name are routed one at a time, or they would contend for the end of its lane. */
  readonly #queues = new Map<string, LimitFunction>();
  /** For each name that is flooded with commands, the sequence of its latest arrival. */
  readonly #floods = new Map<string, number>();

  constructor(
    private readonly bus: HandlerBus & Pick<Bus, 'closed' | 'commands' | 'control' | 'results' | 'senders'>,
    private readonly step: OnStep,
  ) {}

  /** Takes the command at `seq` in the inbox's stream, if it is still there. A flooded name's is taken later. */
  async takeAt(seq: number): Promise<void> {
    const message = await this.bus.inbox.get(seq);
    if (!message) return;
    const parsed = readCommand(message);
    const { name } = parsed;
    if (this.#floods.has(name) || (this.#queues.get(name)?.pendingCount ?? 0) >= MAX_WAITING) {
      this.#takeInBackground(name, seq);
      return;
    }
    // No VM's owner runs this command, so the commands before it must be taken first to keep the order.
    if ('forBus' in parsed) await this.takeEarlier(name, seq);
    await this.#take(message, parsed).routed;
  }

  /**
   * Returns once each command for the VM that was stored before `seq` is in its lane. It moves them itself, so it
   * waits for no other host, and for no other VM's commands.
   */
  takeEarlier(vm: string, seq: number): Promise<void> {
    // A later command of this VM may depend on the delete of a snapshot or a template.
    const isShared = (parsed: ParsedCommand): boolean => 'forBus' in parsed && !('vm' in parsed.forBus.body);
    return this.#takeBefore(seq, (parsed) => parsed.name === vm || isShared(parsed));
  }

  /** Takes every stored command. This finds those whose arrival the bus lost, or that a dead host had put off. */
  async takeAll(): Promise<void> {
    await this.#takeBefore((await this.bus.inbox.lastSeq()) + 1, () => true);
  }

  /** Takes a delete that was stored apart, as the inbox's stream was full. It runs after what that stream now has. */
  async takeUrgent(stored: Message): Promise<void> {
    const message = this.bus.commands.fromUrgent(stored);
    const afterSeq = await this.bus.inbox.lastSeq();
    await this.#route(message, readCommand(message), { afterSeq });
  }

  async #takeBefore(seq: number, isWanted: (parsed: ParsedCommand) => boolean): Promise<void> {
    for await (const message of this.bus.commands.each()) {
      if (message.position.seq >= seq) return;
      const parsed = readCommand(message);
      if (isWanted(parsed)) await this.#take(message, parsed).routed;
    }
  }

  /** Leaves a flooded name's commands to one loop in the background. */
  #takeInBackground(name: string, seq: number): void {
    const latest = this.#floods.get(name);
    this.#floods.set(name, Math.max(latest ?? 0, seq));
    if (latest !== undefined) return;
    const drain = async (): Promise<void> => {
      try {
        for (let takenSeq = 0; takenSeq !== this.#floods.get(name);) {
          takenSeq = this.#floods.get(name) ?? 0;
          await this.takeEarlier(name, takenSeq + 1);
        }
      } finally {
        this.#floods.delete(name);
      }
    };
    // After a failure, the periodic `takeAll` finds the commands that are left.
    drain().catch(() => undefined);
  }

  #take(message: Message, parsed: ParsedCommand): Progress {
    const { seq } = message.position;
    const { name } = parsed;
    const known = this.#inProgress.get(seq);
    if (known) return known;
    const queue = this.#queues.get(name) ?? pLimit(1);
    this.#queues.set(name, queue);
    const remove = (): Promise<Message | undefined> => this.bus.commands.deleteUnlessNewest(message);
    const routed = queue(() => this.#route(message, parsed)).then(remove);
    // The newest command cannot be deleted before older ones. `remove` then returns the oldest, which is taken first.
    const removed = routed
      .then(async (first) => {
        for (let older = first; older; older = await remove())
          await this.#take(older, readCommand(older)).removed;
      })
      .finally(() => {
        this.#inProgress.delete(seq);
        if (queue.activeCount + queue.pendingCount === 0) this.#queues.delete(name);
      });
    // After a failure, the periodic `takeAll` finds the commands that are left.
    removed.catch(() => undefined);
    this.#inProgress.set(seq, { routed, removed });
    return { routed, removed };
  }

  async #route(message: Message, parsed: ParsedCommand, order: Pick<Cause, 'afterSeq'> = {}): Promise<void> {
    const { bus } = this;
    const { id, position, traceparent, sender } = causeOf(await bus.senders.identify(message));
    const cause = { id, position, traceparent, sender, ...order };
    const slot = bus.results.slot(parsed.name, cause);
    const reject = async (error: TorporError): Promise<void> => {
      if (await slot.repeatIfSettled()) return;
      await bus.events.publish(rejection(message.subject.slice(0, 80), parsed.name, cause, error.toJSON()));
      await slot.settleJson({ ok: false, error: error.toJSON() });
    };
    if ('error' in parsed) return reject(parsed.error);

    try {
      if ('forVm' in parsed) {
        await bus.control.append({ format: 1, cause, command: parsed.forVm });
        await this.step('intake:appended', parsed.name);
      } else if (!(await slot.repeatIfSettled())) {
        const succeed = (result: object): Promise<void> => slot.settleJson({ ok: true, ...result });
        await runBusCommand(parsed.forBus, { bus, cause, succeed });
      }
    } catch (error) {
      if (bus.closed.aborted) throw error;
      // Unless the bus has closed, the error would recur on a retry, and block the later commands.
      await reject(toTorporError(error));
    }
  }
}
