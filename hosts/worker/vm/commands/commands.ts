// A command is taken from the control lane only with the change that finishes it or makes it pending.
// After a crash it is run again from its start, so each of these is safe to repeat.
import type { EvictVm, RestoreVm } from '../../../../schemas/commands/table.js';
import { hasCode, TorporError, toTorporError } from '../../../../schemas/errors.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { isSamePosition, orderOf } from '../../../../schemas/records/position.js';
import type { Cause, ControlEntry } from '../../../../schemas/records/vm.js';
import { Outcome } from '../../../../src/bus/repositories/outcomes.js';
import { unknownVm } from '../../../../src/bus/status.js';
import { type Change, combine, liveVm } from '../../../../src/lifecycle/transitions/change.js';
import { assertHolds, locked } from '../../../../src/lifecycle/transitions/lock.js';
import { assertMayRestore } from '../../../../src/lifecycle/admission/network-policy.js';
import { ownOrigin } from '../../../../src/lifecycle/history/pasts.js';
import { grownFor } from '../../../../src/lifecycle/transitions/replacement.js';
import {
  evictQueued,
  judged,
  passed,
  rejected,
  succeeded,
} from '../../../../src/lifecycle/transitions/requests.js';
import { parkedUntilMs, unplaced } from '../../../../src/lifecycle/transitions/vm.js';
import { findSnapshot } from '../../templates/origins.js';
import type { Services } from '../../services.js';
import { cancelMessage } from './cancel.js';
import { createVm } from './create.js';
import { deleteVm } from './delete.js';
import type { Parts } from '../parts.js';
import { promote } from './promote.js';
import { rescue } from '../machine/rescue.js';
import { takeSnapshot } from './take-snapshot.js';
import { UnplacedError } from '../machine/unplaced.js';
import { updateVm } from './update.js';

export async function runCommand(services: Services, parts: Parts, entry: ControlEntry): Promise<void> {
  const { ledger } = parts;
  const { cause } = entry;
  const isPending = liveVm(ledger.record)?.pending.some((pending) => pending.cause.id === cause.id);
  if (isPending || (await new Outcome(services.bus, 'result', ledger.name, cause).repeatIfSettled())) {
    return ledger.commit(passed(cause));
  }
  // Otherwise it is an earlier message, which creates the VM, that wants a place.
  const wantsPlace = entry.command.subject === 'vm.create' || liveVm(ledger.record) !== undefined;
  try {
    await apply(services, parts, entry);
  } catch (thrown) {
    const error =
      (wantsPlace && thrown instanceof UnplacedError
        ? parts.placement.refusalFor(thrown, await parts.lanes.control.hasDelete().catch(() => false))
        : undefined) ?? thrown;
    ledger.rethrowIfFatal(error);
    if (isSamePosition(cause.position, ledger.record.control)) throw error;
    if (hasCode(toTorporError(error), 'internal'))
      services.log.error({ err: error, vm: ledger.name }, 'A command failed.');
    await ledger.commit(rejected(ledger.name, entry, toTorporError(error).toJSON()));
  }
}

async function apply(services: Services, parts: Parts, { command, cause }: ControlEntry): Promise<void> {
  const { ledger, execs, inbox } = parts;
  if (command.subject === 'vm.create') {
    await createVm(services, parts, command.body, cause, { needsHost: true });
    return ledger.commit(combine(await startCreated(parts, cause), succeeded(cause)));
  }
  if (!liveVm(ledger.record)) {
    // An earlier message may create the VM. The command comes up again after it.
    const earlier = await inbox.storedBy(orderOf(cause));
    if (!earlier) throw unknownVm(ledger.name);
    return inbox.offer(earlier);
  }
  switch (command.subject) {
    case 'snapshot.take':
      if (await isCurrent(parts, cause, 'awake or asleep'))
        await takeSnapshot(services, parts, command.body, cause);
      return;
    case 'vm.restore':
      return restore(services, parts, command.body, cause);
    case 'vm.promote':
      return promote(services, parts, command.body, cause);
    case 'vm.lock':
      return ledger.commit(locked(ledger.vm, command.body, cause));
    case 'vm.evict':
      return evict(parts, command.body, cause);
    case 'vm.update':
      return updateVm(services, parts, command.body, cause);
    case 'vm.exec':
    case 'vm.process':
      assertRoom(parts);
      if (await isCurrent(parts, cause, 'awake')) await execs.start(command.body, cause);
      return;
    case 'vm.judge': {
      const { race, verdict, score, reason } = command.body;
      return ledger.commit(judged(ledger.vm, { race, verdict, score, reason }, cause));
    }
    case 'vm.cancel':
      return cancelMessage(services, parts, command.body, cause);
    case 'vm.signal':
      return parts.waits.signal(command.body, cause, parts.calls.isAwaited(command.body.key));
    case 'effect.settle':
      return parts.effects.settle(command.body, cause);
    case 'vm.delete':
      return deleteVm(services, parts, cause, orderOf(cause));
  }
}

/** A VM that must wait for a place exists all the same, so its create succeeds and says why it waits. */
async function startCreated({ ledger, compute }: Parts, cause: Cause): Promise<Change> {
  try {
    if (ledger.vm.generation === null) await compute.wake(cause);
    return {};
  } catch (error) {
    if (!(error instanceof UnplacedError) || error.plan.do === 'move' || error.plan.until === 'soon')
      throw error;
    return unplaced(ledger.vm, error.plan.reason) ?? {};
  }
}

/** Whether the VM has all that it has answered. If not, it is woken, and the command comes up again after the replay. */
async function isCurrent(
  { ledger, compute, inbox }: Parts,
  cause: Cause,
  wanted: 'awake' | 'awake or asleep',
): Promise<boolean> {
  const isReplaying = await inbox.isReplaying();
  if (compute.status === 'up') {
    if (!isReplaying) return true;
    throw new TorporError(
      'timeout',
      `${ledger.name} is still replaying messages after a recovery. Try again, or roll it back or delete it.`,
    );
  }
  const isSoundAsleep = compute.status === 'none' && ledger.vm.nextReason === 'wake' && !isReplaying;
  if (wanted === 'awake or asleep' && isSoundAsleep) return true;
  await compute.wake(cause);
  return false;
}

async function restore(
  services: Services,
  parts: Parts,
  { snapshot, boot, lock, caller }: RestoreVm,
  cause: Cause,
): Promise<void> {
  const { ledger, compute, activity } = parts;
  if (lock !== undefined) assertHolds(ledger.name, ledger.vm, lock);
  const origin =
    snapshot === undefined
      ? undefined
      : (ownOrigin(ledger.vm, snapshot) ?? (await findSnapshot(services.bus, snapshot, cause)));
  if (origin && caller !== undefined) assertMayRestore(ledger.vm, origin, caller);
  if (boot || origin) {
    const options = grownFor(ledger.vm.options, origin ?? ledger.vm);
    await parts.placement.secureInstead(options, boot ? undefined : origin?.digest, compute.status === 'up');
  }
  if (boot) return rescue(services, parts, origin, cause);
  if (origin)
    return compute.replace(
      { origin, inbox: ledger.record.answered, reason: 'rollback', isRecovery: false, cause },
      succeeded(cause),
    );
  await compute.wake(cause);
  // Whoever asks for a VM to be awake gets a whole keepalive of it.
  activity.activeAtMs = performance.now();
  return ledger.commit(succeeded(cause));
}

async function evict(parts: Parts, { force }: EvictVm, cause: Cause): Promise<void> {
  const { ledger, compute, capturing, inbox } = parts;
  const isUp = compute.status === 'up';
  if (force && isUp) return capturing.evict('command', { force, askedBy: cause });
  const head = await inbox.storedBy(orderOf(cause));
  const earlier = head !== undefined && parkedUntilMs(ledger.vm, head.position) <= Date.now();
  const willWake =
    ledger.vm.state !== 'failed' &&
    (earlier || ledger.vm.pending.length > 0 || ledger.vm.state === 'starting');
  if (force || !(isUp || willWake))
    return ledger.commit({ ...succeeded(cause), vm: { isWakeOwed: undefined } });
  assertRoom(parts);
  return ledger.commit(evictQueued(ledger.vm, cause));
}

function assertRoom({ ledger }: Parts): void {
  if (ledger.vm.pending.length < LIMITS.pendingCommands) return;
  const message = `${ledger.name} has ${LIMITS.pendingCommands} running execs and waiting evicts, which is the limit. Wait for one to end.`;
  throw new TorporError('queue_full', message);
}
