import { setTimeout } from 'node:timers/promises';
import type { z } from 'zod';
import { hasCode } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parsing/parse.js';
import {
  STATUS,
  type StatusRequest,
  type StatusResponse,
  type StatusSubject,
} from '../../../schemas/requests/status.js';
import type { LogPiece } from '../../../schemas/values/views.js';
import type { Bus } from '../../bus/bus.js';
import { request } from '../../bus/connection/rpc.js';
import { answerStatus } from '../../bus/status.js';
import { requireVersion } from '../../bus/streams/version.js';
import { assertKnown } from './known-options.js';

const FOLLOW_MS = 500;
/** The request may have gone to a host that is stuck. */
const HOST_WAIT_MS = 2000;

/** With no host to ask, or for an answer that no message can hold, the bus is read directly. */
export async function askStatus<S extends StatusSubject>(
  bus: Bus,
  subject: S,
  body: StatusRequest<S>,
): Promise<StatusResponse<S>> {
  parse<unknown>(STATUS[subject].request, body, `request to ${subject}`);
  try {
    return await request(
      bus,
      subject,
      body,
      STATUS[subject].response as z.ZodType as z.ZodType<StatusResponse<S>>,
      HOST_WAIT_MS,
    );
  } catch (error) {
    if (!hasCode(error, 'no_host', 'timeout', 'too_large')) throw error;
    await requireVersion(bus);
    return answerStatus(bus, subject, body);
  }
}

export async function allPages<Page extends { next: unknown }, T>(
  read: (after: NonNullable<Page['next']> | undefined) => Promise<Page>,
  itemsOf: (page: Page) => T[],
  limit = Infinity,
): Promise<T[]> {
  const items: T[] = [];
  for (let after: NonNullable<Page['next']> | undefined; ;) {
    const page = await read(after);
    items.push(...itemsOf(page));
    after = page.next ?? undefined;
    if (after === undefined || items.length >= limit) return items.slice(0, limit);
  }
}

export interface LogOptions {
  /** Go on after the stored output, until the signal is aborted or the loop is left. */
  follow?: boolean | undefined;
  signal?: AbortSignal | undefined;
}

export async function* readLogs(bus: Bus, vm: string, options: LogOptions): AsyncGenerator<LogPiece> {
  assertKnown('logs', options, ['follow', 'signal']);
  const { follow, signal } = options;
  for (let after = 0; !signal?.aborted;) {
    const { pieces, next } = await askStatus(bus, 'status.vm.logs', { vm, after });
    yield* pieces;
    after = pieces.at(-1)?.seq ?? after;
    if (next !== null) continue;
    if (!follow) return;
    await setTimeout(FOLLOW_MS, undefined, { signal }).catch(() => undefined);
  }
}
