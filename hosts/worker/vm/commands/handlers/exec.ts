import type { ExecVm } from '../../../../../schemas/commands/vm/exec.js';
import type { OnProcess } from '../../../../../schemas/commands/vm/process.js';
import type { Cause } from '../../../../../schemas/records/cause.js';
import { assertMayPend } from '../../../../../src/lifecycle/transitions/commands.js';
import type { Execs } from '../execs.js';
import type { Unplaced } from '../../machine/placement.js';
import { isUpToDate, type UpToDateDeps } from './up-to-date.js';

export type ExecDeps = UpToDateDeps & { execs: Pick<Execs, 'start'> };

/** Runs `vm.exec` and `vm.process`. The command is pending from here on, and `Execs` gives its result. */
export async function execInVm(
  deps: ExecDeps,
  body: ExecVm | OnProcess,
  cause: Cause,
): Promise<Unplaced | undefined> {
  assertMayPend(deps.record.name, deps.record.vm);
  if (!(await isUpToDate(deps, 'awake'))) return deps.machine.wake(cause);
  await deps.execs.start(body, cause);
  return undefined;
}
