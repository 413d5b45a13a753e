// Sends a stored request and waits for its outcome.
import type { z } from 'zod';
import { COMMANDS, type CommandBody, type CommandSubject, namedBy } from '../../../schemas/commands/table.js';
import { durationMs, PositiveDuration } from '../../../schemas/values/duration.js';
import { TorporError } from '../../../schemas/errors.js';
import { HEADER, type HeaderList } from '../../../schemas/values/headers.js';
import { parse, quote } from '../../../schemas/parsing/parse.js';
import type { Bus } from '../../bus/bus.js';
import { encodeJson } from '../../bus/storage/messages.js';
import { unwrap } from '../../bus/connection/rpc.js';
import { getVm } from '../../bus/status.js';
import { STREAM } from '../../bus/streams/definitions.js';
import { subjects } from '../../bus/streams/subjects.js';
import { awaitOutcome, type Heard, submitCommand } from '../../bus/submit.js';
import { toRequestId } from './ids.js';

export const DEFAULT_WAIT = '5m';

export interface RequestOptions {
  /** Names the request. A repeat within seven days gets the first outcome and does no work. */
  id?: string | undefined;
  /** How long to wait for the outcome, such as `30s` or `never`. The request itself stays queued. */
  wait?: string | undefined;
  /** Stops the wait, not the request. */
  signal?: AbortSignal | undefined;
  /** A W3C trace context, which the outcome and the events carry on. */
  traceparent?: string | undefined;
}

/** The sender stopped waiting. The request itself has not failed. */
export class WaitError extends TorporError {}

interface Request {
  kind: 'result' | 'reply';
  name: string;
  /** Without it, the outcome of an earlier request is awaited. */
  submit?: Submit;
}

/** Stores a request, with these headers among its own. */
export type Submit = (headers: HeaderList, signal?: AbortSignal) => Promise<void>;

export function ownHeaders(id: string, { traceparent }: RequestOptions): HeaderList {
  return traceparent === undefined
    ? [[HEADER.id, id]]
    : [
        [HEADER.id, id],
        [HEADER.traceparent, traceparent],
      ];
}

export async function ask(
  bus: Bus,
  request: Request,
  options: RequestOptions,
): Promise<Heard & { id: string }> {
  const { kind, name } = request;
  const { signal, wait = DEFAULT_WAIT } = options;
  const id = toRequestId(options.id);
  const stream = kind === 'result' ? STREAM.results : STREAM.replies;
  const timeoutMs = durationMs(parse(PositiveDuration, wait, 'wait'));
  const heard = await awaitOutcome(
    bus,
    { stream, subject: subjects[kind](name, id), timeoutMs, signal },
    async () => request.submit?.(ownHeaders(id, options)),
  );
  if (heard) return { ...heard, id };

  const vm = await getVm(bus, name).then(
    (found) => found.vm,
    () => undefined,
  );
  const [key] = vm?.waitingFor ?? [];
  const silent =
    kind === 'reply' && vm?.state === 'running'
      ? `The VM is running, and its agent has not answered. See what it does with "torpor vm logs ${name}".`
      : 'Check that a host is running.';
  const sound = key === undefined ? silent : `The agent waits for the signal ${quote(key)}.`;
  const fault = vm?.unplaced ?? vm?.error;
  const hint = vm && fault ? `The VM is ${vm.state}: ${fault.message}` : sound;
  throw new WaitError(
    'timeout',
    `No ${kind} came within ${wait}. The request stays queued: repeat it with the id ${id} to wait again. ${hint}`,
  );
}

export async function runCommand<Subject extends CommandSubject, T>(
  bus: Bus,
  command: { subject: Subject; body: CommandBody<Subject>; result: z.ZodType<T> },
  options: RequestOptions,
): Promise<T> {
  const { subject, body, result } = command;
  const request = {
    kind: 'result',
    name: namedBy(subject, body),
    submit: commandTo(bus, subject, body),
  } as const;
  return unwrap((await ask(bus, request, options)).data, result, `result of ${subject}`);
}

export function commandTo<Subject extends CommandSubject>(
  bus: Bus,
  subject: Subject,
  body: CommandBody<Subject>,
): Submit {
  const data = encodeJson(parse<CommandBody<CommandSubject>>(COMMANDS[subject], body, subject));
  return (headers, signal) => submitCommand(bus, subject, data, headers, signal);
}

/** What is not ours goes into the command, so that a misspelt option is refused by name. */
export function split<T extends RequestOptions>(options: T): [Omit<T, keyof RequestOptions>, RequestOptions] {
  const given: unknown = options;
  if (given === null || typeof given !== 'object')
    throw new TorporError('invalid_request', 'The options must be an object, such as { wait: "30s" }.');
  if ('vm' in given)
    throw new TorporError(
      'invalid_request',
      'There is no option "vm". The VM is the one that the call names.',
    );
  const { id, wait, signal, traceparent, ...fields } = options;
  return [fields, { id, wait, signal, traceparent }];
}
