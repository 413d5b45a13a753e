// Finds out what a VM has made of a webhook's message or signal, from the reply or result that the bus has stored.
import { Failure } from '../../../schemas/commands/results.js';
import { ErrorBody } from '../../../schemas/errors.js';
import { decodeJson, parseJson, parseStored } from '../../../schemas/parsing/parse.js';
import { StoredControlEntry } from '../../../schemas/records/control-entry.js';
import { isAfter, type Position, positionKey } from '../../../schemas/records/position.js';
import type { Routing, WebhookAnswer } from '../../../schemas/records/webhook-log.js';
import { HEADER, headerValue } from '../../../schemas/values/headers.js';
import { resentId } from '../../../schemas/values/names.js';
import type { Bus } from '../../bus/bus.js';
import type { Content } from '../../bus/stored.js';

export type AnswersBus = Pick<Bus, 'control' | 'deadLetters' | 'inbox' | 'replies' | 'results' | 'vms'>;

/** A message, or with `signal` the command that carries that signal. */
export interface Sent {
  vm: string;
  message: string;
  signal?: string | undefined;
}

/** One try at an event, under one id. */
export interface Try {
  answer: WebhookAnswer;
  /** The id that the next try gets. A try that is still pending has none. */
  nextId?: string;
  /** The agent's reply, if the message was answered. */
  reply?: Content;
}

export function sentOf({ vm, message, signal }: Routing): Sent | undefined {
  return vm === undefined || message === undefined ? undefined : { vm, message, signal };
}

export async function readTry(bus: AnswersBus, sent: Sent): Promise<Try> {
  const { vm, message, signal } = sent;
  const responses = signal === undefined ? bus.replies : bus.results;
  const position = await responses.requestThatUsed(vm, message);
  if (!position) return { answer: { message, state: 'pending' } };
  const receipt = positionKey(position);
  const nextId = resentId(receipt);
  let response = await responses.find(vm, message);
  // A host stores the id just before the response, so a missing response may be one that is still to come.
  if (!response && (await isUnfinished(bus, sent, position)))
    return { answer: { message, state: 'pending' } };
  response ??= await responses.find(vm, message);
  if (signal !== undefined) return { answer: { message, ...stateOfResult(response) }, nextId };

  const answer = { message, ...stateOfReply(response) };
  if (response && answer.state === 'answered') return { answer, nextId, reply: response };
  // A letter outlives a reply that was removed to make room. A held letter may be moving, so that is looked for first.
  const { deadLetters } = bus;
  const hasLetter = (await deadLetters.isHeld(vm, position)) || (await deadLetters.isStored(vm, position));
  return { answer: hasLetter ? { ...answer, state: 'failed', letter: receipt } : answer, nextId };
}

/**
 * Follows a failure to the try that came after it, by a redelivery or by `letter.resend`, and so on. Returns the last
 * try that has ended, or else the first. `retries` counts the steps.
 */
export async function readLastTry(bus: AnswersBus, first: Sent): Promise<Try & { retries: number }> {
  let last = await readTry(bus, first);
  for (let retries = 0; ; retries++) {
    const { answer, nextId } = last;
    if (nextId === undefined || !['failed', 'gone'].includes(answer.state)) return { ...last, retries };
    const next = await readTry(bus, { ...first, message: nextId });
    if (next.answer.state === 'pending') return { ...last, retries };
    last = next;
  }
}

/** Whether the signal is still in its VM's control lane, or the VM has yet to move past the message. */
async function isUnfinished(
  bus: AnswersBus,
  { vm, message, signal }: Sent,
  position: Position,
): Promise<boolean> {
  if (signal !== undefined) {
    for await (const { data } of bus.control.each(vm))
      if (parseStored(StoredControlEntry, data, 'queued command').cause.id === message) return true;
    return false;
  }
  // The body of a held dead letter stays in the inbox, though its message has ended.
  if (!(await bus.inbox.lane(vm).at(position)) || (await bus.deadLetters.isHeld(vm, position))) return false;
  const record = (await bus.vms.get(vm))?.value;
  const isSetAside = record?.vm?.asides?.some(({ id }) => id === message) ?? false;
  return !record || isSetAside || isAfter(position, record.answered);
}

type State = Pick<WebhookAnswer, 'state' | 'error'>;

function stateOfReply(reply: Content | undefined): State {
  if (!reply) return { state: 'gone' };
  const code = headerValue(reply.headers, HEADER.error);
  if (code === undefined) return { state: 'answered' };
  if (code === 'cancelled') return { state: 'cancelled' };
  if (headerValue(reply.headers, HEADER.dropped) !== undefined) return { state: 'dropped' };
  return { state: 'failed', error: parseJson(ErrorBody, reply.data, 'failure reply', 'internal') };
}

function stateOfResult(result: Content | undefined): State {
  if (!result) return { state: 'gone' };
  const failure = Failure.safeParse(decodeJson(result.data, 'result of vm.signal', 'internal')).data;
  return failure ? { state: 'failed', error: failure.error } : { state: 'answered' };
}
