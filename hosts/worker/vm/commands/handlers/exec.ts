import { assertMayPend } from '../../../../../src/lifecycle/transitions/commands.js';
import type { Execs } from '../execs.js';
import type { Handler } from './handler.js';
import { isUpToDate, type UpToDateDeps } from './up-to-date.js';

export type ExecDeps = UpToDateDeps & { execs: Pick<Execs, 'start'> };

/** Runs `vm.exec` and `vm.process`. The command is pending from here on, and `Execs` gives its result. */
export const execInVm: Handler<'vm.exec' | 'vm.process', ExecDeps> = async (deps, body, cause) => {
  assertMayPend(deps.record.name, deps.record.vm);
  if (!(await isUpToDate(deps, 'awake'))) return deps.machine.wake(cause);
  await deps.execs.start(body, cause);
  return undefined;
};
