import { durationMs, durationMsOrNull } from '../../../schemas/duration.js';
import { HEADER, type HeaderList } from '../../../schemas/headers.js';
import { positionKey } from '../../../schemas/position.js';
import type { Cause, VmData } from '../../../schemas/records.js';
import type { Message } from '../../../src/bus/messages.js';
import type { TurnOutcome } from '../../channel/protocol.js';
import type { Guest } from '../guest.js';
import { generationHeaders } from './agent-headers.js';
import type { Alarm } from './alarm.js';
import { Job } from './job.js';

export interface Attempt {
  message: Message;
  cause: Cause;
  headers: HeaderList;
  attempt: number;
  /** Its reply stands already. The agent sees it again only to get back the state that it had. */
  isReplay: boolean;
}

/** One attempt at a message, in the hands of one guest. */
export interface Turn extends Attempt {
  guest: Guest;
  job: Job<TurnOutcome>;
}

export function beginTurn(guest: Guest, vm: VmData, attempt: Attempt, alarm: Alarm): Turn {
  const { message, cause, isReplay } = attempt;
  const { timeout } = vm.options;
  const headers = [...attempt.headers, ...generationHeaders(vm.generation)];
  if (isReplay) headers.push([HEADER.replay, 'true']);
  const outcome = guest.link.request('deliver', {
    key: positionKey(message.position),
    id: cause.id,
    attempt: attempt.attempt,
    headers,
    body: Buffer.from(message.data).toString('base64'),
    timeoutMs: durationMsOrNull(timeout),
  });
  return { ...attempt, guest, job: new Job(guest.watch(outcome, durationMs(timeout)), alarm) };
}
