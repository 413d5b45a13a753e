import type { CreateVm } from '../../../../schemas/commands/vm/create.js';
import { toTorporError } from '../../../../schemas/errors.js';
import type { Cause } from '../../../../schemas/records/cause.js';
import type { ControlEntry } from '../../../../schemas/records/control-entry.js';
import { isSamePosition, orderOf } from '../../../../schemas/records/position.js';
import { durationMs } from '../../../../schemas/values/duration.js';
import { unknownVm } from '../../../../src/bus/repositories/records/vms.js';
import { openAsides } from '../../../../src/lifecycle/transitions/asides.js';
import { combine } from '../../../../src/lifecycle/transitions/change.js';
import { passed, rejected } from '../../../../src/lifecycle/transitions/commands.js';
import { deleted } from '../../../../src/lifecycle/transitions/vm.js';
import { recordNewVm } from './handlers/create.js';
import { deleteVm, finishDelete } from './handlers/delete.js';
import { handle, type HandlerDeps } from './handlers/table.js';
import type { Unplaced } from '../machine/placement.js';
import type { Messages } from '../messages/messages.js';
import { ControlLane, type ControlLaneDeps } from './control-lane.js';
import { Execs, type ExecsDeps } from './execs.js';
import { Forks, type ForksDeps } from './forks.js';

type HelperDeps = Omit<HandlerDeps, 'execs' | 'forks' | 'lane'> & ControlLaneDeps & ExecsDeps & ForksDeps;
type CommandsDeps = HelperDeps & { messages: Pick<Messages, 'peekUpTo' | 'offer'> };

/** The actor's unit that runs a VM's commands in order, watches its execs and forks, and deletes it when its time is up. */
export class Commands {
  readonly lane: ControlLane;
  readonly execs: Execs;
  readonly forks: Forks;
  readonly #handlerDeps: HandlerDeps;

  constructor(private readonly deps: CommandsDeps) {
    this.lane = new ControlLane(deps);
    this.execs = new Execs(deps);
    this.forks = new Forks(deps);
    this.#handlerDeps = { ...deps, execs: this.execs, forks: this.forks, lane: this.lane };
  }

  /** The unit's step: publishes the results of the execs that have ended, records the forks that have, and deletes a VM that has answered its last message. */
  async advance(): Promise<void> {
    await this.execs.advance();
    await this.forks.advance();
    if (!this.deps.record.liveVm?.lastMessage) return;
    // The messages behind that one stay in the inbox, and are then handled as messages to a missing VM.
    await deleteVm(this.deps, 'answered', 0);
    await this.finishDelete();
  }

  /** When, on the wall clock, the `ttl` of a sleeping VM ends. It does not end while the VM has a timer, or a message set aside. */
  get expiresAtMs(): number {
    const vm = this.deps.record.liveVm;
    if (vm?.state !== 'hibernated' || this.deps.calls.timers.dueAtMs !== Infinity) return Infinity;
    if (openAsides(this.deps.record.value).length > 0) return Infinity;
    return (vm.idleSinceMs ?? Infinity) + durationMs(vm.options.ttl ?? 'never');
  }

  /** Runs a command, or rejects it. A command that gives `Unplaced` stays in the lane, and comes up again. */
  async run(entry: ControlEntry): Promise<Unplaced | undefined> {
    const { bus, log, record, machine } = this.deps;
    const { command, cause } = entry;
    const isPending = [...(record.liveVm?.pending ?? []), ...(record.value.forking ?? [])].some(
      (each) => each.cause.id === cause.id,
    );
    if (isPending || (await bus.results.slot(record.name, cause).repeatIfSettled())) {
      await record.commit(passed(cause));
      return undefined;
    }
    try {
      if (command.subject !== 'vm.create' && !record.liveVm) return await this.#offerEarlierMessage(cause);
      const noPlace = await handle(this.#handlerDeps, command, cause);
      if (!noPlace) return undefined;
      const refusal = machine.placement.refusalFor(noPlace, await this.lane.hasDelete().catch(() => false));
      if (refusal) throw refusal;
      return noPlace;
    } catch (thrown) {
      record.rethrowIfFatal(thrown);
      // A command that is already committed can no longer be rejected.
      if (isSamePosition(cause.position, record.value.control)) throw thrown;
      const error = toTorporError(thrown);
      if (error.code === 'internal') log.error({ err: thrown, vm: record.name }, 'A command failed.');
      await record.commit(rejected(record.name, entry, error.toJSON()));
      return undefined;
    }
  }

  /** Creates the VM that a message's headers ask for. */
  createForMessage(request: CreateVm, cause: Cause): Promise<Unplaced | undefined> {
    return recordNewVm(this.deps, request, cause, { needsHost: false });
  }

  /**
   * Deletes the VM at its `deleteAfter` deadline or at the end of its `ttl`. A queued command prevents both, as it may
   * put the deadline off. A queued message prevents only the second.
   */
  async expire(): Promise<void> {
    const { stopping, record, messages } = this.deps;
    const upToSeq = await this.lane.quietUpTo();
    if (upToSeq === undefined || stopping.aborted) return;
    const { vm } = record;
    if (Date.now() >= (vm.deleteAtMs ?? Infinity)) return deleteVm(this.deps, 'deadline', upToSeq);
    // The clock may have been set back since the deadline seemed to have come.
    if (Date.now() < this.expiresAtMs || (await messages.peekUpTo(Infinity))) return;
    await record.write(combine(this.deps.tunnels.endAll('delete'), deleted(vm, 'ttl')));
  }

  finishDelete(): Promise<void> {
    return finishDelete(this.deps);
  }

  /** A message that was sent before the command may create the VM. The command comes up again after it. */
  async #offerEarlierMessage(cause: Cause): Promise<Unplaced | undefined> {
    const earlier = await this.deps.messages.peekUpTo(orderOf(cause));
    if (!earlier) throw unknownVm(this.deps.record.name);
    return this.deps.messages.offer(earlier);
  }
}
