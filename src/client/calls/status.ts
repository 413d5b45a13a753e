// Read-only requests. None of them wakes a VM.
import { setTimeout } from 'node:timers/promises';
import { hasCode } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { STATUS } from '../../../schemas/requests/status.js';
import type { StatusRequest, StatusResponse, StatusSubject } from '../../../schemas/requests/status.js';
import type { LogPiece, Vm } from '../../../schemas/values/views.js';
import type { Bus } from '../../bus/bus.js';
import { answerStatus } from '../../bus/status.js';
import { requireBusVersion } from '../../bus/streams/version.js';
import { parseVmName } from './ids.js';
import { assertKnown } from './options.js';

const FOLLOW_MS = 500;
/** The wait is short, because the request may have gone to a host that is stuck. */
const HOST_WAIT_MS = 2000;

/** Asks a host. If none answers, or the answer is too large for one message, this reads the bus directly. */
export async function readStatus<S extends StatusSubject>(
  bus: Bus,
  subject: S,
  body: StatusRequest<S>,
): Promise<StatusResponse<S>> {
  parse<unknown>(STATUS[subject].request, body, `request to ${subject}`);
  try {
    return await bus.live.status(subject).request(body, HOST_WAIT_MS);
  } catch (error) {
    if (!hasCode(error, 'no_host', 'timeout', 'too_large')) throw error;
    await requireBusVersion(bus);
    return answerStatus(bus, subject, body);
  }
}

export async function getVm(bus: Bus, vm: string): Promise<Vm> {
  return (await readStatus(bus, 'status.vm.get', { vm: parseVmName(vm) })).vm;
}

type PagedSubject = Exclude<StatusSubject, 'status.vm.get' | 'status.timer.list'>;

/** Reads page after page of a list, until it ends or has `limit` items. */
export async function listAll<S extends PagedSubject, T>(
  bus: Bus,
  subject: S,
  body: StatusRequest<S>,
  itemsOf: (page: StatusResponse<S>) => T[],
  limit = Infinity,
): Promise<T[]> {
  const items: T[] = [];
  for (let after: string | number | undefined; ;) {
    const page = await readStatus(bus, subject, { ...body, after });
    items.push(...itemsOf(page));
    after = page.next ?? undefined;
    if (after === undefined || items.length >= limit) return items.slice(0, limit);
  }
}

export interface LogOptions {
  /** Keeps waiting for new output, until the signal is aborted or the loop is left. */
  follow?: boolean | undefined;
  signal?: AbortSignal | undefined;
}

export async function* readLogs(bus: Bus, vm: string, options: LogOptions): AsyncGenerator<LogPiece> {
  assertKnown('logs', options, ['follow', 'signal']);
  const { follow, signal } = options;
  for (let after = 0; !signal?.aborted;) {
    const { pieces, next } = await readStatus(bus, 'status.vm.logs', { vm, after });
    yield* pieces;
    after = pieces.at(-1)?.seq ?? after;
    if (next !== null) continue;
    if (!follow) return;
    await setTimeout(FOLLOW_MS, undefined, { signal }).catch(() => undefined);
  }
}
