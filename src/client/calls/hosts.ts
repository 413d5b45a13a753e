// Drains or resumes a host.
import { setTimeout } from 'node:timers/promises';
import { durationMs, PositiveDuration } from '../../../schemas/values/duration.js';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { Host, HostOrder } from '../../../schemas/records/hosts.js';
import { Name } from '../../../schemas/values/names.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { Bus } from '../../bus/bus.js';
import type { RequestOptions } from './options.js';

const POLL_MS = 200;

export interface DrainOptions extends Pick<RequestOptions, 'wait' | 'signal'> {
  /** How long work in progress may go on before its VM is moved anyway. The default is `5m`. */
  grace?: string | undefined;
}

/** Sends the order, and returns once the host's record shows that it has been carried out. */
export async function orderHost(
  bus: Pick<Bus, 'live' | 'hosts' | 'sender'>,
  id: string,
  order: HostOrder,
  { wait = '15m', signal }: DrainOptions,
): Promise<Host> {
  const deadlineMs = performance.now() + durationMs(parse(PositiveDuration, wait, 'wait'));
  const endpoint = bus.live.host(parse(Name, id, 'host id'));
  await endpoint.requestAs(bus.sender, parse(HostOrder, order, 'order')).catch((error: unknown) => {
    if (!hasCode(error, 'no_host')) throw error;
    throw new TorporError('not_found', `No host named ${id} is running. List them with "torpor host ls".`);
  });
  for (;;) {
    const host = Host.optional().parse((await bus.hosts.get(id))?.value);
    if (host && (order.op === 'drain' ? ['drained', 'stopped'] : ['serving']).includes(host.state))
      return host;
    if (!host || host.state === 'lost' || performance.now() > deadlineMs)
      throw new TorporError(
        'timeout',
        `${id} is ${host?.state ?? 'gone'}. Its log and "torpor vm ls" say what holds it up.`,
      );
    await setTimeout(POLL_MS, undefined, { signal });
  }
}
