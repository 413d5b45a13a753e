// The queue of clients that hold or wait for a VM's `vm.lock`. The lock is advisory: it stops only a `vm.restore` that
// names a holder who does not have the lock.
import { DEFAULT_LOCK_EXPIRY, type LockVm } from '../../../schemas/commands/vm/lock.js';
import { TorporError } from '../../../schemas/errors.js';
import type { Cause } from '../../../schemas/records/cause.js';
import type { VmData } from '../../../schemas/records/vm.js';
import { durationMs } from '../../../schemas/values/duration.js';
import type { Change } from './change.js';
import { succeeded } from './commands.js';
import { change } from './make-change.js';

const MOST_HOLDERS = 64;

export function locked(vm: VmData, body: LockVm, cause: Cause): Change {
  const { holder, action, expiry = DEFAULT_LOCK_EXPIRY } = body;
  // The time is that at which the command was sent, so that a renewal is not late because the VM's owner was busy.
  const nowMs = cause.position.timeUs / 1000;
  // A holder whose time has run out keeps its place until another holder sends a `vm.lock`.
  const queue = (vm.lockHolders ?? []).filter((each) => each.holder === holder || each.untilMs > nowMs);
  const place = queue.findIndex((each) => each.holder === holder);
  if (place === -1 && action !== 'take') throw lockLost(body.vm);
  if (action === 'release')
    return change({ ...succeeded(cause), vm: { lockHolders: queue.toSpliced(place, 1) } });
  if (place === -1 && queue.length >= MOST_HOLDERS)
    throw new TorporError(
      'queue_full',
      `${MOST_HOLDERS} attempts wait for their turn on ${body.vm}, which is the limit. Try again later.`,
    );
  const ahead = place === -1 ? queue.length : place;
  queue[ahead] = { holder, untilMs: nowMs + durationMs(expiry) };
  return change({ ...succeeded<'vm.lock'>(cause, { ahead }), vm: { lockHolders: queue } });
}

export function assertHolds(name: string, { lockHolders }: VmData, holder: string): void {
  if (lockHolders?.[0]?.holder !== holder) throw lockLost(name);
}

function lockLost(name: string): TorporError {
  const message = `This attempt's turn on ${name} was not renewed in time, and another attempt has had one since, which may have undone part of it. Give it a longer "expiry".`;
  return new TorporError('conflict', message);
}
