// How messages move a record's inbox cursor and its count of failed attempts.
import { BUDGETS } from '../../../schemas/budgets.js';
import { type ErrorBody, TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import type { Cause } from '../../../schemas/records/cause.js';
import { advance, isAfter, isSamePosition, type Position } from '../../../schemas/records/position.js';
import type { VmData, VmRecord } from '../../../schemas/records/vm.js';
import { afterMessage } from '../keepalive.js';
import { type Change, liveVm, notice } from './change.js';
import { succeeded } from './commands.js';
import { change } from './make-change.js';

const REPLIES_BLOCKED = new TorporError(
  'queue_full',
  `Its messages wait, because a durable subscriber has yet to read ${BUDGETS.replies / MIB} MiB of its replies. Start that subscriber, or unsubscribe it.`,
).toJSON();

/** True of a message that comes up again only because a recovery rewound the inbox. */
export function wasAnswered(record: VmRecord, position: Position): boolean {
  return !isAfter(position, record.answered);
}

/** Until when, on the wall clock, this message gives a sleeping VM no cause to wake. */
export function parkedUntilMs({ parked }: VmData, message: Position): number {
  return parked && isSamePosition(parked.position, message) ? (parked.untilMs ?? Infinity) : 0;
}

export function failedAttempts(record: VmRecord, position: Position): number {
  return record.attempts && isSamePosition(record.attempts.position, position) ? record.attempts.failed : 0;
}

/** How many of the failed attempts do not count toward `maxAttempts`. */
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
  return change({ record: { attempts: { position, failed, error, ...(excused > 0 && { excused }) } } });
}

/**
 * Moves the cursor past a message. A replay leaves a later message's count of attempts alone, or a message that kills
 * its VM would be tried for ever.
 */
export function messageDone(record: VmRecord, position: Position): Change {
  const answered = wasAnswered(record, position) ? record.answered : advance(record.answered, position);
  const attempts = failedAttempts(record, position) > 0 ? null : record.attempts;
  return change({ record: { inbox: advance(record.inbox, position), answered, attempts } });
}

/** Like `messageDone`, for a first answer. It also notes the gap before the message, for `keepalive: auto`. */
export function messageAnswered(record: VmRecord, position: Position, nowMs: number): Change {
  const rhythm = afterMessage(record.vm?.rhythm, position.timeUs / 1000, nowMs);
  return change({ ...messageDone(record, position), vm: { rhythm } });
}

/** The event of an answer, which a host publishes only if its operator has asked for that. */
export function messageHandled({ uid }: VmData, cause: Cause, attempts: number): Change {
  return change({ events: [{ kind: 'message.handled', data: { uid, id: cause.id, attempts }, cause }] });
}

/** The VM has answered a message that asks for its deletion, which comes before any other step. */
export const lastMessageAnswered = (lastMessage: Cause): Change => change({ vm: { lastMessage } });

/** The answers that a sleeping VM waits for have come. */
export const unparked = (): Change => change({ vm: { parked: undefined } });

export function messageCancelled(
  { uid, parked }: VmData,
  message: Pick<Cause, 'id' | 'position'>,
  cause: Cause,
): Change {
  return change({
    ...succeeded<'vm.cancel'>(cause, { message: message.id }),
    vm: { parked: parked && isSamePosition(parked.position, message.position) ? undefined : parked },
    events: [{ kind: 'message.cancelled', data: { uid, id: message.id }, cause }],
  });
}

/** It does not move the cursor, as the message may be one that was set aside. */
export function deadLettered(
  record: VmRecord,
  cause: Cause,
  details: { code: string; attempts: number; letter: string | null },
): Change {
  const uid = liveVm(record)?.uid ?? null;
  const draft = { kind: 'message.deadlettered', data: { uid, id: cause.id, ...details } } as const;
  return change(
    uid === null ? { notices: [notice(draft, record.name, cause)] } : { events: [{ ...draft, cause }] },
  );
}

/** The message has its reply, but the VM goes on without having seen it. */
export function replaySkipped({ uid }: VmData, cause: Cause): Change {
  return change({ events: [{ kind: 'message.skipped', data: { uid, id: cause.id }, cause }] });
}

/** Shows in the VM's status whether its messages wait for room for their replies. Undefined if that has not changed. */
export function repliesBlocked(vm: VmData | undefined, isBlocked: boolean): Change | undefined {
  if (!vm || isBlocked === (vm.error?.message === REPLIES_BLOCKED.message)) return undefined;
  return change({ vm: { error: isBlocked ? REPLIES_BLOCKED : null } });
}
