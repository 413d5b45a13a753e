// How commands move a record's control cursor and its list of pending commands.
import { Verdict } from '../../../schemas/commands/fields.js';
import type { CommandResult, CommandSubject } from '../../../schemas/commands/table.js';
import { type ErrorBody, TorporError } from '../../../schemas/errors.js';
import type { EventData } from '../../../schemas/events/events.js';
import type { ExecExit } from '../../../schemas/guest/processes.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { Cause } from '../../../schemas/records/cause.js';
import type { StoredControlEntry } from '../../../schemas/records/control-entry.js';
import type { Pending, PendingExec, VmData } from '../../../schemas/records/vm.js';
import type { Effect } from '../../../schemas/values/effects.js';
import { type Change, rejection } from './change.js';
import { change } from './make-change.js';

/** Moves the cursor past a command, and owes no result. */
export function passed(cause: Cause): Change {
  return change({ record: { control: cause.position } });
}

/** A command's own result fields, without the view of the VM, which is added when the result is published. */
type ResultFields<S extends CommandSubject> = Omit<CommandResult<S>, 'vm'>;

/** To give a result with fields, name the command: `succeeded<'vm.lock'>(cause, { ahead })`. */
export function succeeded<S extends CommandSubject = never>(cause: Cause, fields?: ResultFields<S>): Change {
  return change({ ...passed(cause), results: [{ cause, ...fields }] });
}

export function rejected(name: string, entry: Omit<StoredControlEntry, 'format'>, error: ErrorBody): Change {
  const { cause, command } = entry;
  const notices = [rejection(command.subject, name, cause, error)];
  return change({ ...passed(cause), notices, results: [{ cause, error }] });
}

/** Refuses a command that would be pending when the VM has too many that are. */
export function assertMayPend(name: string, { pending }: VmData): void {
  if (pending.length < LIMITS.pendingCommands) return;
  const message = `${name} has ${LIMITS.pendingCommands} running execs and waiting evicts, which is the limit. Wait for one to end.`;
  throw new TorporError('queue_full', message);
}

export function evictQueued(vm: VmData, cause: Cause): Change {
  return change({ ...passed(cause), vm: { pending: [...vm.pending, { kind: 'evict', cause }] } });
}

/** Answers a `vm.evict` of a VM that has no machine, and calls off a wake that it was owed. */
export function leftAsleep(cause: Cause): Change {
  return change({ ...succeeded(cause), vm: { isWakeOwed: undefined } });
}

export type ExecDetails = Omit<EventData<'exec.started'>, 'uid' | 'id' | 'generation'>;

export function execStarted(vm: VmData, exec: PendingExec, details: ExecDetails = {}): Change {
  const { cause } = exec;
  const data = { uid: vm.uid, id: cause.id, generation: vm.generation, ...details };
  return change({
    ...passed(cause),
    vm: {
      pending: [...vm.pending, exec],
      ...(!exec.onlyReads && { unsavedExecs: vm.unsavedExecs + 1, unchangedSince: undefined }),
    },
    events: [{ kind: 'exec.started', data, cause }],
  });
}

/** An exec's result is too large for the record, so the exec stays pending until its result is published. */
export function execFinished(vm: VmData, exec: PendingExec, exit: ExecExit): Change {
  const { cause } = exec;
  const { exitCode, signal, timedOut, oomKilled } = exit;
  const data = { uid: vm.uid, id: cause.id, exitCode, signal, timedOut, ...(oomKilled && { oomKilled }) };
  return change({
    vm: { pending: vm.pending.map((pending) => (pending === exec ? { ...exec, finished: true } : pending)) },
    events: [{ kind: 'exec.finished', data, cause }],
  });
}

export function pendingDone(vm: VmData, done: Pending): Change {
  return change({ vm: { pending: vm.pending.filter((pending) => pending.cause.id !== done.cause.id) } });
}

/** Ends the pending commands that `which` picks, or all of them, each with this error. */
export function pendingFailed(vm: VmData, error: ErrorBody, which?: (pending: Pending) => boolean): Change {
  const ended = which ? vm.pending.filter(which) : vm.pending;
  return change({
    vm: { pending: vm.pending.filter((pending) => !ended.includes(pending)) },
    events: ended
      .filter((pending) => pending.kind === 'exec' && !pending.finished)
      .map(({ cause }) => ({ kind: 'exec.finished', data: { uid: vm.uid, id: cause.id, error }, cause })),
    results: ended.map(({ cause }) => ({ cause, error })),
  });
}

/** Ends every exec with the error `interrupted`. */
export function execsInterrupted(vm: VmData, why: string): Change {
  return pendingFailed(vm, new TorporError('interrupted', why).toJSON(), ({ kind }) => kind === 'exec');
}

/** The execs in progress that may change the VM. */
export function changingExecs(vm: VmData): PendingExec[] {
  return vm.pending.filter((pending) => pending.kind === 'exec').filter(({ onlyReads }) => !onlyReads);
}

export function signalled({ uid, parked }: VmData, key: string, cause: Cause, wasWaiting: boolean): Change {
  return change({
    ...succeeded<'vm.signal'>(cause, { wasWaiting }),
    vm: { parked: parked?.keys.includes(key) ? undefined : parked },
    events: [{ kind: 'vm.signalled', data: { uid, key }, cause }],
  });
}

/** The event has only the verdict's own fields, and no others of the command's body. */
export function judged({ uid, parent }: VmData, body: Verdict, cause: Cause): Change {
  const data = { uid, parent, ...Verdict.parse(body) };
  return change({ ...succeeded(cause), events: [{ kind: 'branch.judged', data, cause }] });
}

export function effectSettled({ uid }: VmData, effect: Omit<Effect, 'result'>, cause: Cause): Change {
  const data = { uid, key: effect.key, scope: effect.scope, done: effect.state === 'done' };
  return change({
    ...succeeded<'effect.settle'>(cause, { effect }),
    events: [{ kind: 'effect.settled', data, cause }],
  });
}

/** Adds to the total size of the large results among the VM's effects. A negative number takes from it. */
export function effectBytesAdded({ effectBytes = 0 }: VmData, bytes: number): Change {
  return change({ vm: { effectBytes: Math.max(0, effectBytes + bytes) } });
}
