// Answers the requests that open, resume and close a tunnel, for any VM of the fleet.
import { setTimeout } from 'node:timers/promises';
import pTimeout from 'p-timeout';
import { TorporError } from '../../../schemas/errors.js';
import type { AttributedRequest, TunnelResponse } from '../../../schemas/tunnel/control.js';
import { UnansweredError } from '../../../src/bus/connection/rpc.js';
import { unknownVm } from '../../../src/bus/repositories/records/vms.js';
import { answerFromRecord } from '../../../src/lifecycle/tunnel-answers.js';
import type { Dispatcher } from '../intake/dispatcher.js';
import type { Services } from '../services.js';
import type { BusWith } from '../vm/actor-services.js';
import { REQUEST_WAIT_MS } from '../vm/tunnels/requests.js';

/** An owner that has to wait answers `again` just before this. */
const ANSWER_WITHIN_MS = REQUEST_WAIT_MS + 500;
/** A client repeats its request at once, so an `again` that had nothing to wait for is put off. */
const RETRY_MS = 200;
const MAX_REQUESTS = 4096;

type State = TunnelResponse['state'];

interface ControlDeps extends Pick<Services, 'hostId'>, BusWith<'closed' | 'tunnels' | 'vms'> {
  dispatcher: Pick<Dispatcher, 'actorFor' | 'isAttending'>;
}

/** Serves until the bus is closed, as a draining host still relays the work that it waits for. */
export function serveTunnels(deps: ControlDeps): void {
  const { bus, hostId } = deps;
  let requests = 0;
  const answerInTime = async (find: () => Promise<State | undefined>): Promise<TunnelResponse> => {
    if (requests >= MAX_REQUESTS)
      throw new TorporError(
        'queue_full',
        `${MAX_REQUESTS} requests for tunnels wait on ${hostId}. Try again.`,
      );
    requests++;
    const found = find()
      .catch((error: unknown) => {
        if (!bus.closed.aborted) throw error;
      })
      .then((state) => state ?? setTimeout<State>(RETRY_MS, 'again'))
      .finally(() => requests--);
    const fallback = (): State => 'again';
    return { ok: true, state: await pTimeout(found, { milliseconds: ANSWER_WITHIN_MS, fallback }) };
  };
  bus.tunnels.serveControl((vm, request) => answerInTime(() => route(deps, vm, request)));
  bus.tunnels.forward(hostId).serve(({ vm, request }) =>
    answerInTime(async () => {
      const actor = await deps.dispatcher.actorFor(vm, { prefersCached: false });
      return typeof actor === 'object' ? actor.tunnels.request(request) : undefined;
    }),
  );
}

/** Gives undefined if no owner can be reached now. */
async function route(deps: ControlDeps, vm: string, request: AttributedRequest): Promise<State | undefined> {
  const { bus, dispatcher } = deps;
  if (!dispatcher.isAttending(vm)) {
    const answer = answerFromRecord(vm, (await bus.vms.get(vm))?.value, request);
    if (answer === 'no VM') throw unknownVm(vm);
    if (answer instanceof TorporError) throw answer;
    if (answer) return answer;
  }
  let askedHost: string | undefined;
  // The VM's last host gets the first chance, because it probably has the snapshot cached.
  for (const prefersCached of [true, false]) {
    const actorOrHost = await dispatcher.actorFor(vm, { prefersCached });
    if (typeof actorOrHost === 'object') return actorOrHost.tunnels.request(request);
    if (actorOrHost === undefined || actorOrHost === askedHost) break;
    askedHost = actorOrHost;
    const state = await forward(deps, askedHost, vm, request);
    if (state) return state;
  }
  return undefined;
}

async function forward(
  { bus }: ControlDeps,
  host: string,
  vm: string,
  request: AttributedRequest,
): Promise<State | undefined> {
  try {
    return (await bus.tunnels.forward(host).request({ vm, request }, ANSWER_WITHIN_MS)).state;
  } catch (error) {
    // An error that the owner answered with, such as the time-out of a replay, is the client's to see.
    if (error instanceof UnansweredError) return undefined;
    throw error;
  }
}
