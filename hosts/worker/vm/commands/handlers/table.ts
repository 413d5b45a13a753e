// The handler of each command that a VM's owner runs. A command leaves the control lane only with the change that
// finishes it or makes it pending. After a crash it is run again from its start, so each handler is safe to repeat.
import type { VmCommand } from '../../../../../schemas/commands/table.js';
import type { Cause } from '../../../../../schemas/records/cause.js';
import { orderOf } from '../../../../../schemas/records/position.js';
import { judged } from '../../../../../src/lifecycle/transitions/commands.js';
import { locked } from '../../../../../src/lifecycle/transitions/lock.js';
import type { AgentCalls } from '../../agent-calls/agent-calls.js';
import type { Unplaced } from '../../machine/placement.js';
import type { Messages } from '../../messages/messages.js';
import { type CreateDeps, createVm } from './create.js';
import { type DeleteDeps, deleteVm } from './delete.js';
import { type EvictDeps, evictVm } from './evict.js';
import { type ExecDeps, execInVm } from './exec.js';
import { type PromoteDeps, promoteVm } from './promote.js';
import { type RestoreDeps, restoreVm } from './restore.js';
import { takeSnapshot, type TakeSnapshotDeps } from './take-snapshot.js';
import { type UpdateDeps, updateVm } from './update.js';

/** What all the handlers need together. A handler with a file of its own declares, and can touch, only its share. */
export type HandlerDeps = CreateDeps &
  TakeSnapshotDeps &
  RestoreDeps &
  PromoteDeps &
  EvictDeps &
  UpdateDeps &
  ExecDeps &
  DeleteDeps & {
    messages: Pick<Messages, 'cancel'>;
    calls: Pick<AgentCalls, 'signal' | 'effects'>;
  };

type Bodies = { [Command in VmCommand as Command['subject']]: Command['body'] };

/** A handler commits its own result, or throws the error that rejects its command, or says that the VM has no place. */
type Handled = Promise<Unplaced | undefined> | Promise<void>;

const HANDLERS: { [S in keyof Bodies]: (deps: HandlerDeps, body: Bodies[S], cause: Cause) => Handled } = {
  'vm.create': createVm,
  'snapshot.take': takeSnapshot,
  'vm.restore': restoreVm,
  'vm.promote': promoteVm,
  'vm.lock': ({ record }, body, cause) => record.commit(locked(record.vm, body, cause)),
  'vm.evict': evictVm,
  'vm.update': updateVm,
  'vm.exec': execInVm,
  'vm.process': execInVm,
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
