// What the guest is told for a `vm.exec` or a `vm.process`, and what the record keeps of it.
import { DEFAULT_EXEC_TIMEOUT, type ExecVm } from '../../../../schemas/commands/vm/exec.js';
import { DEFAULT_STOP_GRACE, type OnProcess } from '../../../../schemas/commands/vm/process.js';
import type { ExecSpec, ProcessSpec } from '../../../../schemas/guest/protocol.js';
import type { PendingExec } from '../../../../schemas/records/vm.js';
import { durationMsOrNull } from '../../../../schemas/values/duration.js';
import type { ExecDetails } from '../../../../src/lifecycle/transitions/commands.js';

export interface ExecPlan extends Pick<PendingExec, 'encoding' | 'live' | 'timeoutMs' | 'onlyReads'> {
  spec: ExecSpec | ProcessSpec;
  details: ExecDetails;
}

export function planExec(body: ExecVm, traceparent: string | undefined): ExecPlan {
  const { command, cwd, user, terminal, background, encoding = 'utf8', live = false } = body;
  const env = { ...(traceparent && { TRACEPARENT: traceparent }), ...body.env };
  const timeoutMs = durationMsOrNull(body.timeout ?? (background ? 'never' : DEFAULT_EXEC_TIMEOUT));
  const stdin = Buffer.from(body.stdin ?? '', encoding).toString('base64');
  const spec = { command, cwd, env, user, terminal, background, live, stdin, timeoutMs };
  // The exec that starts a background process ends at once. Only `spec` has the process's own time limit.
  if (background)
    return { spec, encoding, live, timeoutMs: 0, details: { action: 'start', process: background } };
  return { spec, encoding, live, timeoutMs, details: {} };
}

export function planAction(body: OnProcess): ExecPlan {
  const { action, process, from, signal, grace = DEFAULT_STOP_GRACE } = body;
  const graceMs = durationMsOrNull(grace);
  return {
    spec: { action, process, from, signal, graceMs },
    encoding: 'utf8',
    live: action === 'attach',
    timeoutMs: graceMs,
    // An attach can write to the process.
    onlyReads: action === 'list',
    details: { action, ...(process && { process }) },
  };
}
