import type { AttemptResult } from '../../../../schemas/guest/protocol.js';
import type { Cause } from '../../../../schemas/records/cause.js';
import { durationMs, durationMsOrNull } from '../../../../schemas/values/duration.js';
import { HEADER, type HeaderList } from '../../../../schemas/values/headers.js';
import { UNKNOWN } from '../../../../schemas/values/sender.js';
import type { Message } from '../../../../src/bus/stored.js';
import type { Guest } from '../../machines/guest.js';
import type { ActorServices } from '../actor-services.js';
import { Job } from '../job.js';
import { generationHeaders } from './agent-headers.js';
import type { AskingWatch } from './asking-watch.js';
import { turnKeyOf } from './returns.js';

export interface Attempt {
  message: Message;
  cause: Cause;
  headers: HeaderList;
  attempt: number;
  /** How many times the message has come back after it was set aside. */
  returns: number;
  /** The message already has a reply. The agent sees it again only to get back the state that it had. */
  isReplay: boolean;
  /** The body of that reply, unless it has expired. */
  standing?: Uint8Array | undefined;
}

/** One attempt at a message, in the hands of one guest. */
export interface Turn extends Attempt {
  key: string;
  guest: Guest;
  /** The trace that the agent and its calls go on with. */
  traceparent: string | undefined;
  job: Job<AttemptResult>;
  /** Whether the host has held the guest up since the turn began. */
  wasHeldUp: () => boolean;
}

type TurnDeps = Pick<ActorServices, 'doorbell' | 'record' | 'telemetry'>;

export function beginTurn(deps: TurnDeps, guest: Guest, attempt: Attempt, asking: AskingWatch): Turn {
  const { message, cause, isReplay, standing } = attempt;
  const key = turnKeyOf(message);
  const { options, generation } = deps.record.vm;
  const { traceparent, end } = deps.telemetry.attempt(deps.record.name, cause, attempt);
  const isReplaced = (name: string): boolean =>
    traceparent !== undefined && name.toLowerCase() === HEADER.traceparent;
  const { type, id } = cause.sender ?? UNKNOWN;
  const headers: HeaderList = [
    ...attempt.headers.filter(([name]) => !isReplaced(name)),
    ...generationHeaders(generation),
    [HEADER.sender, `${type} ${id}`],
  ];
  if (traceparent !== undefined) headers.push([HEADER.traceparent, traceparent]);
  if (isReplay) headers.push([HEADER.replay, 'true']);
  const delivered = guest.deliver({
    key,
    standing: standing && Buffer.from(standing).toString('base64'),
    id: cause.id,
    attempt: attempt.attempt,
    returns: attempt.returns,
    headers,
    body: Buffer.from(message.data).toString('base64'),
    timeoutMs: durationMsOrNull(options.timeout),
  });
  const outcome = asking.outcomeOf(guest, { key, id: cause.id }, delivered);
  const job = new Job(guest.giveUpIfHung(outcome, durationMs(options.timeout)), deps.doorbell);
  void job.settled.then((ended) => end(ended.status === 'fulfilled' ? ended.value : undefined));
  return { ...attempt, key, guest, traceparent, job, wasHeldUp: guest.watchForStalls() };
}
