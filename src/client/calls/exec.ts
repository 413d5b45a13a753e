// `vm.exec` and `vm.process`, with their results stored or live.
import { z } from 'zod';
import {
  DEFAULT_EXEC_TIMEOUT,
  DEFAULT_STOP_GRACE,
  type GivenExec,
  type OnProcess,
} from '../../../schemas/commands/table.js';
import { Duration, durationMs } from '../../../schemas/values/duration.js';
import { Name } from '../../../schemas/values/names.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { Process } from '../../../schemas/guest/processes.js';
import { ExecOutput } from '../../../schemas/commands/results.js';
import type { Bus } from '../../bus/bus.js';
import { subjects } from '../../bus/streams/subjects.js';
import { toRequestId } from './ids.js';
import { type Control, type Ends, LiveExec } from './live-exec.js';
import { DEFAULT_WAIT, type RequestOptions, runCommand } from './requests.js';

const Ended = ExecOutput.extend({ processes: z.array(Process).optional() });
export type Ended = z.infer<typeof Ended>;

/** By default the wait covers the command's own time. */
export async function runExec(bus: Bus, body: GivenExec | OnProcess, asked: RequestOptions): Promise<Ended> {
  const timeout = parse(Duration, timeoutOf(body), 'timeout');
  const waitMs = durationMs(timeout) + durationMs(DEFAULT_WAIT);
  const wait = asked.wait ?? (timeout === 'never' ? timeout : `${Math.ceil(waitMs / 60_000)}m`);
  const subject = 'action' in body ? 'vm.process' : 'vm.exec';
  return runCommand(bus, { subject, body, result: Ended }, { ...asked, wait });
}

export function runLive(
  bus: Bus,
  body: GivenExec | OnProcess,
  ends: Ends,
  asked: RequestOptions,
): { control: Control; ended: Promise<Ended> } {
  const id = toRequestId(asked.id);
  const live = new LiveExec(bus, subjects.liveExec(parse(Name, body.vm, 'VM name'), id));
  const command = 'action' in body ? body : { ...body, live: true };
  return {
    control: live,
    ended: live.run(ends, asked, (signal) => runExec(bus, command, { ...asked, id, signal })),
  };
}

function timeoutOf(body: GivenExec | OnProcess): string {
  if (!('action' in body)) return body.background ? '0s' : (body.timeout ?? DEFAULT_EXEC_TIMEOUT);
  return body.action === 'attach' ? 'never' : (body.grace ?? DEFAULT_STOP_GRACE);
}
