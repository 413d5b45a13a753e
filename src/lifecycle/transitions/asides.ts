// When an agent sets a message aside, the inbox's cursor moves past it with no reply. When its wait ends, the host adds
// an empty message with the same id to the inbox. That is called a return, and the handler continues when the cursor
// reaches it. So a replay runs the parts of the handler before and after the wait in their original order.
import { TorporError } from '../../../schemas/errors.js';
import type { SetAside } from '../../../schemas/guest/protocol.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { Cause } from '../../../schemas/records/cause.js';
import { isSamePosition, type Position } from '../../../schemas/records/position.js';
import type { Aside, VmData, VmRecord } from '../../../schemas/records/vm.js';
import type { Change } from './change.js';
import { change } from './make-change.js';

export function asideAt({ asides }: VmData, position: Position): Aside | undefined {
  return asides?.find((aside) => isSamePosition(aside.position, position));
}

/** The messages that still wait, or whose latest return comes after the cursor. */
export function asidesAfter({ asides = [] }: VmData, cursor: Position): Aside[] {
  return asides.filter(({ wait, returns }) => wait !== undefined || (returns.at(-1) ?? 0) > cursor.seq);
}

/** The messages that are set aside and have no reply yet. */
export function openAsides({ vm, answered }: VmRecord): Aside[] {
  return vm ? asidesAfter(vm, answered) : [];
}

export function assertMaySetAside(record: VmRecord, position: Position): void {
  const others = openAsides(record).filter((aside) => !isSamePosition(aside.position, position));
  // An entry stays until a stored snapshot has its end, so the record has room for more than are open.
  if (others.length < LIMITS.asides && (record.vm?.asides?.length ?? 0) < 4 * LIMITS.asides) return;
  const message = `${record.name} has set ${LIMITS.asides} messages aside, which is the limit. Signal or cancel one first.`;
  throw new TorporError('queue_full', message);
}

export function messageSetAside(vm: VmData, cause: Cause, attempt: number, outcome: SetAside): Change {
  const { key, index, untilMs, published } = outcome;
  const { id, position } = cause;
  const returns = asideAt(vm, position)?.returns ?? [];
  return change({
    vm: {
      asides: replacing(vm, { position, id, attempt, published, returns, wait: { key, index, untilMs } }),
    },
    events: [{ kind: 'message.deferred', data: { uid: vm.uid, id, key }, cause }],
  });
}

/** `seq` is that of the return in the inbox. */
export function asideReturned(vm: VmData, aside: Aside, seq: number): Change {
  return change({
    vm: { asides: replacing(vm, { ...aside, wait: undefined, returns: [...aside.returns, seq] }) },
  });
}

/** The message has been cancelled or dead-lettered outside its turn. */
export function asideRemoved({ asides = [] }: VmData, position: Position): Change {
  const others = asides.filter((aside) => !isSamePosition(aside.position, position));
  return change({ vm: { asides: others.length > 0 ? others : undefined } });
}

function replacing({ asides = [] }: VmData, next: Aside): Aside[] {
  const others = asides.filter(({ position }) => !isSamePosition(position, next.position));
  return [...others, next].sort((a, b) => a.position.seq - b.position.seq);
}
