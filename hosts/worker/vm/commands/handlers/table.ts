// The handler of each command that a VM's owner runs. A command that is declared and has none is a type error.
import type { Cause } from '../../../../../schemas/records/cause.js';
import { orderOf } from '../../../../../schemas/records/position.js';
import { judged } from '../../../../../src/lifecycle/transitions/commands.js';
import { locked } from '../../../../../src/lifecycle/transitions/lock.js';
import type { AgentCalls } from '../../agent-calls/agent-calls.js';
import type { Messages } from '../../messages/messages.js';
import type { Execs } from '../execs.js';
import { type CreateDeps, createVm } from './create.js';
import { type DeleteDeps, deleteVm } from './delete.js';
import { type EvictDeps, evictVm } from './evict.js';
import { type ForkDeps, forkVm } from './fork.js';
import type { Bodies, Handled, Handler } from './handler.js';
import { type LinkDeps, linkVm, unlinkVm } from './links.js';
import { type PromoteDeps, promoteVm } from './promote.js';
import { type RestoreDeps, restoreVm } from './restore.js';
import { takeSnapshot } from './take-snapshot.js';
import { type UpdateDeps, updateVm } from './update.js';

/** What all the handlers need together. A handler with a file of its own declares, and can touch, only its share. */
export type HandlerDeps = CreateDeps &
  ForkDeps &
  RestoreDeps &
  PromoteDeps &
  EvictDeps &
  UpdateDeps &
  LinkDeps &
  DeleteDeps & {
    execs: Pick<Execs, 'start'>;
    messages: Pick<Messages, 'cancel'>;
    calls: Pick<AgentCalls, 'signal' | 'effects'>;
  };

const HANDLERS: { [S in keyof Bodies]: Handler<S, HandlerDeps> } = {
  'vm.create': createVm,
  'snapshot.take': takeSnapshot,
  'vm.fork': forkVm,
  'vm.restore': restoreVm,
  'vm.promote': promoteVm,
  'vm.lock': ({ record }, body, cause) => record.commit(locked(record.vm, body, cause)),
  'vm.evict': evictVm,
  'vm.update': updateVm,
  'vm.exec': ({ execs }, body, cause) => execs.start(body, cause),
  'vm.process': ({ execs }, body, cause) => execs.start(body, cause),
  'vm.link': linkVm,
  'vm.unlink': unlinkVm,
  'vm.judge': ({ record }, body, cause) => record.commit(judged(record.vm, body, cause)),
  'vm.delete': (deps, _body, cause) => deleteVm(deps, cause, orderOf(cause)),
  'vm.cancel': ({ messages }, { id }, cause) => messages.cancel(id, cause),
  'vm.signal': ({ calls }, body, cause) => calls.signal(body, cause),
  'effect.settle': ({ calls }, body, cause) => calls.effects.settle(body, cause),
};

export function handle<S extends keyof Bodies>(
  deps: HandlerDeps,
  command: { subject: S; body: Bodies[S] },
  cause: Cause,
): Handled {
  return HANDLERS[command.subject](deps, command.body, cause);
}
