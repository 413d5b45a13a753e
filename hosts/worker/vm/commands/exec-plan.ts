// What the guest is told for a `vm.exec` or a `vm.process`, and what the record keeps of it.
import {
  DEFAULT_EXEC_TIMEOUT,
  DEFAULT_STOP_GRACE,
  type ExecVm,
  type OnProcess,
} from '../../../../schemas/commands/table.js';
import { durationMsOrNull } from '../../../../schemas/values/duration.js';
import type { EventData } from '../../../../schemas/events/events.js';
import type { Cause, PendingExec } from '../../../../schemas/records/vm.js';
import { onlyReads } from '../../../../schemas/guest/tools.js';
import type { ExecSpec, ProcessSpec } from '../../../../schemas/guest/protocol.js';

export interface ExecPlan extends Pick<PendingExec, 'encoding' | 'live' | 'timeoutMs' | 'onlyReads'> {
  spec: ExecSpec | ProcessSpec;
  about: Pick<EventData<'exec.started'>, 'action' | 'process'>;
}

export function planExec(body: ExecVm, { traceparent }: Cause): ExecPlan {
  const { command, cwd, user, terminal, background, encoding = 'utf8', live = false } = body;
  const env = { ...(traceparent && { TRACEPARENT: traceparent }), ...body.env };
  const timeoutMs = durationMsOrNull(body.timeout ?? (background ? 'never' : DEFAULT_EXEC_TIMEOUT));
  const stdin = Buffer.from(body.stdin ?? '', encoding).toString('base64');
  const spec = { command, cwd, env, user, terminal, background, live, stdin, timeoutMs };
  if (background)
    return { spec, encoding, live, timeoutMs: 0, about: { action: 'start', process: background } };
  return { spec, encoding, live, timeoutMs, onlyReads: onlyReads(command), about: {} };
}

export function planAction({
  action,
  process,
  from,
  signal,
  grace = DEFAULT_STOP_GRACE,
}: OnProcess): ExecPlan {
  const graceMs = durationMsOrNull(grace);
  return {
    spec: { action, process, from, signal, graceMs },
    encoding: 'utf8',
    live: action === 'attach',
    timeoutMs: graceMs,
    // An attach can write to the process.
    onlyReads: action === 'list',
    about: { action, ...(process && { process }) },
  };
}
