// Sends any command of the table in schemas/commands/, and reads its result.
import type { z } from 'zod';
import { COMMANDS, isCommandSubject, targetNameOf } from '../../../schemas/commands/table.js';
import type { CommandBody, CommandResult, CommandSubject } from '../../../schemas/commands/table.js';
import { DEFAULT_EXEC_TIMEOUT } from '../../../schemas/commands/vm/exec.js';
import { DEFAULT_STOP_GRACE } from '../../../schemas/commands/vm/process.js';
import { TorporError } from '../../../schemas/errors.js';
import { parse, quote } from '../../../schemas/parsing/parse.js';
import { Duration, durationMs } from '../../../schemas/values/duration.js';
import type { Bus } from '../../bus/bus.js';
import { unwrap } from '../../bus/connection/rpc.js';
import { senderHeaders } from '../../bus/senders/signer.js';
import { encodeJson } from '../../bus/stored.js';
import { isObject, type RequestOptions } from './options.js';
import { DEFAULT_WAIT, type Submit, submitAndWait } from './requests.js';

export type ExecBody = CommandBody<'vm.exec' | 'vm.process'>;

const ExecEnd = COMMANDS['vm.exec'].result.omit({ vm: true });
/** A command's exit and output. It has `processes` if it started or acted on background processes. */
export type ExecEnd = z.infer<typeof ExecEnd>;

/** Sends a command and waits for its result, or throws its error. Unknown fields are dropped, so a later host's result can be read. */
export async function call<S extends CommandSubject>(
  bus: Bus,
  subject: S,
  body: CommandBody<S>,
  options: RequestOptions = {},
): Promise<CommandResult<S>> {
  const result = await submitCommandAndWait(bus, subject, body, options);
  return unwrap<object>(result, COMMANDS[subject].result, `result of ${subject}`) as CommandResult<S>;
}

/** Like `call` for `vm.exec` or `vm.process`, but leaves the VM's status out of the result. */
export async function runExec(bus: Bus, body: ExecBody, options: RequestOptions): Promise<ExecEnd> {
  const subject = 'action' in body ? 'vm.process' : 'vm.exec';
  return unwrap(await submitCommandAndWait(bus, subject, body, options), ExecEnd, `result of ${subject}`);
}

async function submitCommandAndWait<S extends CommandSubject>(
  bus: Bus,
  subject: S,
  body: CommandBody<S>,
  options: RequestOptions,
): Promise<Uint8Array> {
  const defaultWait = isObject(body) ? defaultWaitFor(subject, body) : DEFAULT_WAIT;
  const submit = prepareCommand(bus, subject, body);
  const request = { kind: 'result', name: targetNameOf(subject, body), submit } as const;
  const { wait = defaultWait } = options;
  return (await submitAndWait(bus, request, { ...options, wait })).data;
}

/** Checks the command at once, and returns the function that stores it. */
export function prepareCommand<S extends CommandSubject>(bus: Bus, subject: S, body: CommandBody<S>): Submit {
  if (!isCommandSubject(subject)) {
    const remedy = `Use one of: ${Object.keys(COMMANDS).join(', ')}.`;
    throw new TorporError('invalid_request', `There is no command ${quote(String(subject))}. ${remedy}`);
  }
  const data = encodeJson(parse<object>(COMMANDS[subject].body, body, subject));
  return (headers, signal) =>
    bus.commands.submit(subject, data, [...headers, ...senderHeaders(bus.sender)], signal);
}

/** The default wait also covers the time that a program in the guest may take. */
function defaultWaitFor(subject: CommandSubject, body: object): string {
  if (subject !== 'vm.exec' && subject !== 'vm.process') return DEFAULT_WAIT;
  const timeout = parse(Duration, guestTimeout(body as ExecBody), 'timeout');
  if (timeout === 'never') return timeout;
  return `${Math.ceil((durationMs(timeout) + durationMs(DEFAULT_WAIT)) / 60_000)}m`;
}

function guestTimeout(body: ExecBody): string {
  if (!('action' in body)) return body.background ? '0s' : (body.timeout ?? DEFAULT_EXEC_TIMEOUT);
  return body.action === 'attach' ? 'never' : (body.grace ?? DEFAULT_STOP_GRACE);
}
