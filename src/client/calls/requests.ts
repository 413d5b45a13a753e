// Stores a command or a message on the bus, and waits for its response or only until it is stored.
import pTimeout from 'p-timeout';
import { durationMs, LONGEST_TIMER_MS, PositiveDuration } from '../../../schemas/values/duration.js';
import { TorporError } from '../../../schemas/errors.js';
import { HEADER, type HeaderList } from '../../../schemas/values/headers.js';
import { parse, quote } from '../../../schemas/parsing/parse.js';
import type { Bus } from '../../bus/bus.js';
import { getVm } from '../../bus/status.js';
import type { Content } from '../../bus/stored.js';
import { toRequestId } from './ids.js';
import type { RequestOptions } from './options.js';

export const DEFAULT_WAIT = '5m';

/** The sender stopped waiting. The request itself has not failed. */
export class WaitError extends TorporError {}

/** Stores one request on the bus, with these headers added to its own. */
export type Submit = (headers: HeaderList, signal?: AbortSignal) => Promise<unknown>;

interface Request {
  /** A command gets a result, and a message a reply. */
  kind: 'result' | 'reply';
  /** The VM, snapshot or template under whose name the response is stored. */
  name: string;
  /** Leave it out to wait for the response of an earlier request. */
  submit?: Submit;
}

export async function submitAndWait(
  bus: Bus,
  request: Request,
  options: RequestOptions,
): Promise<Content & { id: string }> {
  const { kind, name } = request;
  const { signal, wait = DEFAULT_WAIT } = options;
  const id = toRequestId(options.id);
  const responses = kind === 'result' ? bus.results : bus.replies;
  const timeoutMs = durationMs(parse(PositiveDuration, wait, 'wait'));
  const response = await responses.wait({ name, id, timeoutMs, signal }, async () =>
    request.submit?.(requestHeaders(id, options)),
  );
  if (response) return { ...response, id };
  const advice = `The request stays queued: repeat it with the id ${id} to wait again.`;
  const hint = await explainDelay(bus, request);
  throw new WaitError('timeout', `No ${kind} came within ${wait}. ${advice} ${hint}`);
}

/** Returns the id once the bus has stored the request. A call that failed may have stored it, so repeat it with the same id. */
export async function submitOnly(submit: Submit, options: RequestOptions): Promise<string> {
  const { wait = '30s', signal } = options;
  const id = toRequestId(options.id);
  signal?.throwIfAborted();
  const waitMs = durationMs(parse(PositiveDuration, wait, 'wait'));
  const retries = new AbortController();
  await pTimeout(submit(requestHeaders(id, options), retries.signal), {
    milliseconds: waitMs > LONGEST_TIMER_MS ? Infinity : waitMs,
    signal,
    fallback() {
      const message = `The bus did not confirm the request within ${wait}. Send it again.`;
      throw new TorporError('bus_unavailable', message);
    },
  }).catch((error: unknown) => {
    retries.abort(error);
    signal?.throwIfAborted();
    throw error;
  });
  return id;
}

function requestHeaders(id: string, { traceparent }: RequestOptions): HeaderList {
  const headers: HeaderList = [[HEADER.id, id]];
  if (traceparent !== undefined) headers.push([HEADER.traceparent, traceparent]);
  return headers;
}

export async function explainDelay(bus: Bus, { kind, name }: Request): Promise<string> {
  const vm = (await getVm(bus, name).catch(() => undefined))?.vm;
  const error = vm?.unplaced ?? vm?.error;
  if (vm && error) return `The VM is ${vm.state}: ${error.message}`;
  const key = vm?.waitingFor[0];
  if (key !== undefined) return `The agent waits for the signal ${quote(key)}.`;
  return kind === 'reply' && vm?.state === 'running'
    ? `The VM is running, and its agent has not answered. See what it does with "torpor vm logs ${name}".`
    : 'Check that a host is running.';
}
