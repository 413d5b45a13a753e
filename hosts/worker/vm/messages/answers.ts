import { type ErrorBody, TorporError } from '../../../../schemas/errors.js';
import type { AttemptResult } from '../../../../schemas/guest/protocol.js';
import type { Cause } from '../../../../schemas/records/cause.js';
import { isSamePosition, positionKey } from '../../../../schemas/records/position.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import { unknownVm } from '../../../../src/bus/repositories/records/vms.js';
import type {
  ResponseSlot,
  StoredResponse,
} from '../../../../src/bus/repositories/requests/response-slot.js';
import type { StreamBudget } from '../../../../src/bus/repositories/requests/responses.js';
import { causeOf, type Message } from '../../../../src/bus/stored.js';
import { messageSetAside } from '../../../../src/lifecycle/transitions/asides.js';
import { type Change, combine } from '../../../../src/lifecycle/transitions/change.js';
import {
  attemptFailed,
  deadLettered,
  lastMessageAnswered,
  messageAnswered,
  messageDone,
  messageHandled,
  wasAnswered,
} from '../../../../src/lifecycle/transitions/messages.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import { generationHeaders } from './agent-headers.js';
import { deletesVm } from './instructions.js';
import { tellCaller } from './tell-caller.js';
import type { Turn } from './turn.js';

/** The reply header that names a cancel, so that a later cancel skips the message while it is still in the inbox. */
const CANCELLED_BY = 'Torpor-Cancelled-By';

export type AnswersDeps = Pick<ActorServices, 'inbox' | 'record' | 'recording' | 'step' | 'telemetry'> &
  BusWith<'deadLetters' | 'replies' | 'vms' | 'wakeUps'>;

/** The agent's earlier answer to a message that it is to see again. It has no `data` if the reply has expired. */
interface EarlierAnswer {
  attempts: number;
  data?: Uint8Array;
}

/** Ends messages. The reply or dead letter is published first, and then the cursor moves. The first reply stands. */
export class Answers {
  readonly #budget: StreamBudget;
  #hasReplied = false;

  constructor(private readonly deps: AnswersDeps) {
    this.#budget = deps.bus.replies.budget(deps.record.name);
  }

  /** False if the VM's replies have used up their budget, and a durable subscriber has yet to read the oldest. */
  hasRoomForReply(): Promise<boolean> {
    return this.#budget.deleteOldestToFit(0);
  }

  /** The stored reply with the message's id, called the standing reply. It may be to an earlier message with that id. */
  find(cause: Cause): Promise<StoredResponse | undefined> {
    return this.#replyTo(cause).read();
  }

  /** Whether the agent's answer to this very message stands. If so, withdraws a dead letter that a crash left for it. */
  async confirmAnswered(message: Message, token?: string): Promise<boolean> {
    const isAnswered = await this.#isAnswered(message, token);
    if (isAnswered) await this.#withdrawLetter(message);
    return isAnswered;
  }

  /** Passes over a message that needs no turn, such as a repeat. For one that the agent has answered, gives that answer. */
  async passIfSettled(
    message: Message,
    cause: Cause,
    found = this.find(cause),
  ): Promise<'passed' | EarlierAnswer | undefined> {
    const { record } = this.deps;
    const standing = await found;
    const isReplay = wasAnswered(record.value, message.position);
    const isSetAside = record.liveVm?.asides?.some(
      ({ id, position }) => id === cause.id && !isSamePosition(position, cause.position),
    );
    // The sender of this repeat hears the reply to the message that has its id, whenever that comes.
    if (!standing && isSetAside) return this.drop(message).then(() => 'passed');
    // A reply can expire before the snapshot that makes its replay needless, and a message that is set aside has none yet.
    if (!standing) return isReplay ? { attempts: 1 } : undefined;
    const attempts = Number(headerValue(standing.headers, HEADER.attempt) ?? 1);
    const code = headerValue(standing.headers, HEADER.error);
    const isRepeat = !standing.isOwn;
    if (isRepeat) await this.#replyTo(cause).repeat(standing);
    const leavesNoLetter =
      code === 'cancelled' || headerValue(standing.headers, HEADER.dropped) !== undefined;
    if (isRepeat || leavesNoLetter || (code !== undefined && isReplay)) {
      await this.drop(message);
    } else if (code !== undefined) {
      // A crash came between the refusal and its event.
      const letter = this.deps.bus.deadLetters.subjectOf(record.name, cause.position);
      await this.drop(message, deadLettered(record.value, cause, { code, attempts, letter }));
    } else {
      if (!isReplay) await this.#withdrawLetter(message);
      return { attempts, data: standing.data };
    }
    return 'passed';
  }

  async settle(turn: Turn, outcome: AttemptResult): Promise<void> {
    const { step, record } = this.deps;
    const { message, cause, attempt, isReplay } = turn;
    if (isReplay) return this.passAnswered(message, attempt);
    if (outcome.kind === 'aside') {
      const setAside = messageSetAside(record.vm, cause, attempt, outcome);
      return record.commit(combine(messageDone(record.value, message.position), setAside));
    }
    if (outcome.kind === 'failure') {
      const error = { code: outcome.code, message: outcome.message, retryable: outcome.code === 'timeout' };
      if (!outcome.retry) return this.deadLetter(message, cause, error, attempt);
      // The guest's clock ran on while it was held up, and its connections may have ended.
      const isExcused = turn.wasHeldUp();
      return record.commit(attemptFailed(record.value, message.position, error, { isExcused }));
    }

    const headers = generationHeaders(record.vm.generation);
    headers.push([HEADER.attempt, String(attempt)]);
    if (outcome.contentType !== undefined) headers.push([HEADER.contentType, outcome.contentType]);
    await this.#replyTo(cause).settleAfterRead(Buffer.from(outcome.body, 'base64'), headers, this.#budget);
    await step('message:replied', record.name);
    // The last owner can have died between the dead letter and the error that it meant to give this message.
    if (!this.#hasReplied) await this.confirmAnswered(message);
    this.#hasReplied = true;
    const reading = this.deps.inbox.readPast(message.position);
    // After a failed write the actor rewinds the lane, and the read must have ended by then.
    const moved = messageAnswered(record.value, message.position, Date.now());
    await this.#commitAnswer(message, cause, attempt, moved).finally(() => reading);
  }

  /** Moves the cursor past a message that has the agent's answer already. A crash may have come just after that answer. */
  passAnswered(message: Message, attempts: number): Promise<void> {
    const { record } = this.deps;
    const moved = messageDone(record.value, message.position);
    if (wasAnswered(record.value, message.position)) return record.commit(moved);
    return this.#commitAnswer(message, causeOf(message), attempts, moved);
  }

  /** Ends a message whose sender wants no dead letter if there is no VM. */
  async dropForNoVm(message: Message, cause: Cause): Promise<void> {
    const { bus, record, telemetry } = this.deps;
    const error = unknownVm(record.name).toJSON();
    const refusal = { vm: record.name, uid: null, cause, error, attempts: 0 };
    await bus.replies.refuse(refusal, [[HEADER.dropped, 'true']], this.#budget);
    await this.drop(message);
    telemetry.messageEnded(cause, 'dropped');
  }

  /** `ended` is the change that takes the message out of the record. */
  async deadLetter(
    message: Message,
    cause: Cause,
    error: ErrorBody,
    attempts: number,
    ended?: Change,
  ): Promise<void> {
    const { name, value, liveVm: vm } = this.deps.record;
    const refusal = { vm: name, uid: vm?.uid ?? null, cause, error, attempts };
    const letter = await this.deps.bus.deadLetters.keep(message, refusal);
    const headers = attempts > 0 ? generationHeaders(vm?.generation) : [];
    await this.deps.bus.replies.refuse(refusal, headers, this.#budget);
    // A lost host's answer can have come first. The message then comes up again, and finds that answer.
    if (await this.#isAnswered(message)) return;
    await this.drop(message, deadLettered(value, cause, { code: error.code, attempts, letter }), ended);
    this.deps.telemetry.messageEnded(cause, error.code);
  }

  /** Whether the command `cancel` may end the message: it has no reply, or has one from this command before a crash. */
  async isCancellable(message: Message, cancel: Cause): Promise<boolean> {
    const standing = await this.find(causeOf(message));
    if (!standing) return true;
    const by = headerValue(standing.headers, CANCELLED_BY) ?? positionKey(cancel.position);
    const isCancelled = standing.isOwn && headerValue(standing.headers, HEADER.error) === 'cancelled';
    return isCancelled && by === positionKey(cancel.position);
  }

  /** Replies with the error `cancelled`. False if a lost host's answer came first, and the command must come up again. */
  async replyCancelled(message: Message, cancel: Cause, attempts: number): Promise<boolean> {
    const { name, vm } = this.deps.record;
    const error = new TorporError('cancelled', 'The message was cancelled.').toJSON();
    const refusal = { vm: name, uid: vm.uid, cause: causeOf(message), error, attempts };
    await this.deps.bus.replies.refuse(refusal, [[CANCELLED_BY, positionKey(cancel.position)]]);
    if (await this.#isAnswered(message)) return false;
    await tellCaller(this.deps.bus, message);
    this.deps.telemetry.messageEnded(refusal.cause, error.code);
    return true;
  }

  /** Ends a message that no replay will need, and so need not wait for a snapshot to leave the inbox. */
  async drop(
    message: Message,
    report?: Change,
    ended = messageDone(this.deps.record.value, message.position),
  ): Promise<void> {
    await tellCaller(this.deps.bus, message);
    await this.deps.record.commit(combine(ended, report));
    await this.deps.inbox.remove(message);
  }

  async #commitAnswer(message: Message, cause: Cause, attempts: number, moved: Change): Promise<void> {
    const { bus, record, recording, telemetry } = this.deps;
    const vm = record.liveVm;
    await tellCaller(bus, message);
    const event = vm && recording.has('messages') ? messageHandled(vm, cause, attempts) : undefined;
    await record.commit(
      combine(moved, event, vm && deletesVm(message) ? lastMessageAnswered(cause) : undefined),
    );
    telemetry.messageEnded(cause, 'answered');
  }

  /** With `token`, only an answer from that generation counts. */
  async #isAnswered(message: Message, token?: string): Promise<boolean> {
    const standing = await this.find(causeOf(message));
    if (!standing?.isOwn || headerValue(standing.headers, HEADER.error) !== undefined) return false;
    return token === undefined || headerValue(standing.headers, HEADER.generation) === token;
  }

  #withdrawLetter(message: Message): Promise<void> {
    return this.deps.bus.deadLetters.withdraw(this.deps.record.name, causeOf(message).position);
  }

  #replyTo(cause: Cause): ResponseSlot {
    return this.deps.bus.replies.slot(this.deps.record.name, cause);
  }
}
