// How commands and messages move a record's cursors and its list of pending commands.
import type { Verdict } from '../../../schemas/commands/table.js';
import type { EventData } from '../../../schemas/events/events.js';
import type { ErrorBody } from '../../../schemas/errors.js';
import { advance, isAfter, isSamePosition, type Position } from '../../../schemas/records/position.js';
import type {
  Cause,
  StoredControlEntry,
  OwedResult,
  Pending,
  PendingExec,
  VmData,
  VmRecord,
} from '../../../schemas/records/vm.js';
import type { ExecExit } from '../../../schemas/guest/processes.js';
import { type Change, combine, notice, rejection } from './change.js';

/** The command is done with, or is pending. */
export function passed(cause: Cause): Change {
  return { record: { control: cause.position } };
}

export function succeeded(cause: Cause, more: Omit<OwedResult, 'cause' | 'error'> = {}): Change {
  return { ...passed(cause), results: [{ cause, ...more }] };
}

export function rejected(
  name: string,
  { cause, command }: Pick<StoredControlEntry, 'cause' | 'command'>,
  error: ErrorBody,
): Change {
  return {
    ...passed(cause),
    notices: [rejection(command.subject, name, cause, error)],
    results: [{ cause, error }],
  };
}

export function evictQueued(vm: VmData, cause: Cause): Change {
  return { ...passed(cause), vm: { pending: [...vm.pending, { kind: 'evict', cause }] } };
}

export function execStarted(
  vm: VmData,
  exec: PendingExec,
  about: Pick<EventData<'exec.started'>, 'action' | 'process'> = {},
): Change {
  const { cause } = exec;
  return {
    ...passed(cause),
    vm: {
      pending: [...vm.pending, exec],
      ...(!exec.onlyReads && { unsavedExecs: vm.unsavedExecs + 1, unchangedSince: undefined }),
    },
    events: [
      {
        kind: 'exec.started',
        data: { uid: vm.uid, id: cause.id, generation: vm.generation, ...about },
        cause,
      },
    ],
  };
}

/** Its result is too large for the record, so it stays pending until that is published. */
export function execFinished(
  vm: VmData,
  exec: PendingExec,
  { exitCode, signal, timedOut }: ExecExit,
): Change {
  const { cause } = exec;
  return {
    vm: { pending: vm.pending.map((pending) => (pending === exec ? { ...exec, finished: true } : pending)) },
    events: [
      { kind: 'exec.finished', data: { uid: vm.uid, id: cause.id, exitCode, signal, timedOut }, cause },
    ],
  };
}

export function pendingDone(vm: VmData, done: Pending): Change {
  return { vm: { pending: vm.pending.filter((pending) => pending.cause.id !== done.cause.id) } };
}

/** Ends the pending commands that `which` picks, each with this error. */
export function pendingFailed(
  vm: VmData,
  error: ErrorBody,
  which: (pending: Pending) => boolean = () => true,
): Change {
  const ended = vm.pending.filter(which);
  return {
    vm: { pending: vm.pending.filter((pending) => !ended.includes(pending)) },
    events: ended
      .filter((pending) => pending.kind === 'exec' && !pending.finished)
      .map(({ cause }) => ({ kind: 'exec.finished', data: { uid: vm.uid, id: cause.id, error }, cause })),
    results: ended.map(({ cause }) => ({ cause, error })),
  };
}

export function failedAttempts(record: VmRecord, position: Position): number {
  return record.attempts && isSamePosition(record.attempts.position, position) ? record.attempts.failed : 0;
}

/** How many of them do not count toward `maxAttempts`. */
export function excusedAttempts(record: VmRecord, position: Position): number {
  return failedAttempts(record, position) > 0 ? (record.attempts?.excused ?? 0) : 0;
}

export function attemptFailed(
  record: VmRecord,
  position: Position,
  error: ErrorBody,
  { isExcused = false } = {},
): Change {
  const failed = failedAttempts(record, position) + 1;
  const excused = excusedAttempts(record, position) + (isExcused ? 1 : 0);
  return { record: { attempts: { position, failed, error, ...(excused > 0 && { excused }) } } };
}

/** The count outlives the replay of earlier messages, or one that kills its VM would be tried for ever. */
export function messageDone(record: VmRecord, position: Position): Change {
  const answered = wasAnswered(record, position) ? record.answered : advance(record.answered, position);
  const attempts = failedAttempts(record, position) > 0 ? null : record.attempts;
  return { record: { inbox: advance(record.inbox, position), answered, attempts } };
}

/** True of a message that comes up again only because a recovery rewound the inbox. */
export function wasAnswered(record: VmRecord, position: Position): boolean {
  return !isAfter(position, record.answered);
}

export function signalled({ uid, parked }: VmData, key: string, cause: Cause, wasWaiting: boolean): Change {
  return {
    ...succeeded(cause, { wasWaiting }),
    vm: { parked: parked?.keys.includes(key) ? undefined : parked },
    events: [{ kind: 'vm.signalled', data: { uid, key }, cause }],
  };
}

export function judged({ uid, parent }: VmData, verdict: Verdict, cause: Cause): Change {
  return {
    ...succeeded(cause),
    events: [{ kind: 'branch.judged', data: { uid, parent, ...verdict }, cause }],
  };
}

export function messageCancelled({ uid, parked }: VmData, message: Cause, cause: Cause): Change {
  return {
    ...succeeded(cause, { message: message.id }),
    vm: { parked: parked && isSamePosition(parked.position, message.position) ? undefined : parked },
    events: [{ kind: 'message.cancelled', data: { uid, id: message.id }, cause }],
  };
}

export function deadLettered(
  record: VmRecord,
  cause: Cause,
  facts: { code: string; attempts: number; letter: string | null },
): Change {
  const uid = record.vm && record.vm.state !== 'deleted' ? record.vm.uid : null;
  const draft = { kind: 'message.deadlettered', data: { uid, id: cause.id, ...facts } } as const;
  const told: Change =
    uid === null ? { notices: [notice(draft, record.name, cause)] } : { events: [{ ...draft, cause }] };
  return combine(messageDone(record, cause.position), told);
}

/** The message has its reply, but the VM goes on without having seen it. */
export function replaySkipped(record: VmRecord, { uid }: VmData, cause: Cause): Change {
  return {
    ...messageDone(record, cause.position),
    events: [{ kind: 'message.skipped', data: { uid, id: cause.id }, cause }],
  };
}
