import type { ErrorBody } from '../../../../schemas/errors.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import type { Cause } from '../../../../schemas/records/vm.js';
import {
  keepDeadLetter,
  replyWithError,
  withdrawDeadLetter,
} from '../../../../src/bus/repositories/dead-letters.js';
import type { Lane } from '../../../../src/bus/repositories/lane.js';
import { causeOf, type Message } from '../../../../src/bus/storage/messages.js';
import { Outcome, shareOfOutcomes } from '../../../../src/bus/repositories/outcomes.js';
import type { Share } from '../../../../src/bus/storage/share.js';
import { subjects } from '../../../../src/bus/streams/subjects.js';
import { type Change, liveVm } from '../../../../src/lifecycle/transitions/change.js';
import { afterMessage } from '../../../../src/lifecycle/keepalive.js';
import {
  attemptFailed,
  deadLettered,
  failedAttempts,
  messageDone,
  wasAnswered,
} from '../../../../src/lifecycle/transitions/requests.js';
import type { TurnOutcome } from '../../../../schemas/guest/protocol.js';
import type { Services } from '../../services.js';
import { generationHeaders } from './agent-headers.js';
import type { Ledger } from '../owned-record.js';
import type { Turn } from './turn.js';

interface Standing {
  attempts: number;
  data?: Uint8Array;
}

/** Ends messages. The reply or dead letter is published first, and then the cursor moves. */
export class Answers {
  readonly #replies: Share;
  #hasReplied = false;

  constructor(
    private readonly services: Services,
    private readonly ledger: Ledger,
    private readonly lane: Lane,
  ) {
    this.#replies = shareOfOutcomes(services.bus, 'reply', ledger.name);
  }

  /** False if the VM's replies have used up their budget, and a durable subscriber has yet to read the oldest. */
  hasRoomForReply(): Promise<boolean> {
    return this.#replies.makeRoom(0);
  }

  /** The reply that stands under the message's id. */
  find(cause: Cause): ReturnType<Outcome['standing']> {
    return new Outcome(this.services.bus, 'reply', this.ledger.name, cause).standing();
  }

  /** With `token`, only an answer of that generation counts. */
  async hasOwnReply(message: Message, token?: string): Promise<boolean> {
    const standing = await this.find(causeOf(message));
    if (!standing?.isOwn || headerValue(standing.headers, HEADER.error) !== undefined) return false;
    return token === undefined || headerValue(standing.headers, HEADER.generation) === token;
  }

  /** Passes over a repeat. For a message whose own answer stands, gives that. */
  async passIfSettled(
    message: Message,
    cause: Cause,
    found = this.find(cause),
  ): Promise<'passed' | Standing | undefined> {
    const ledger = this.ledger;
    const outcome = new Outcome(this.services.bus, 'reply', ledger.name, cause);
    const standing = await found;
    const isReplay = wasAnswered(ledger.record, message.position);
    // A reply can expire before the snapshot that makes its replay needless.
    if (!standing) return isReplay ? { attempts: 1 } : undefined;
    const attempts = Number(headerValue(standing.headers, HEADER.attempt) ?? 1);
    const code = headerValue(standing.headers, HEADER.error);
    if (!standing.isOwn) {
      await outcome.repeat(standing);
      await this.drop(message, messageDone(ledger.record, message.position));
    } else if (code === 'cancelled' || (code !== undefined && isReplay)) {
      await this.drop(message, messageDone(ledger.record, message.position));
    } else if (code !== undefined) {
      // A crash came between the refusal and its event.
      const letter = subjects.deadLetter(ledger.name, message.position);
      await this.drop(message, deadLettered(ledger.record, cause, { code, attempts, letter }));
    } else {
      if (!isReplay) await withdrawDeadLetter(this.services.bus, ledger.name, message.position);
      return { attempts, data: standing.data };
    }
    return 'passed';
  }

  async settle(turn: Turn, outcome: TurnOutcome): Promise<void> {
    const { message, cause, attempt, isReplay } = turn;
    const ledger = this.ledger;
    const { bus, step } = this.services;
    if (outcome.kind === 'failure' && !isReplay) {
      const error = { code: outcome.code, message: outcome.message, retryable: outcome.code === 'timeout' };
      // The guest's clock ran on while it was held up, and its connections may have ended.
      const isExcused = turn.wasHeldUp();
      if (outcome.retry)
        return ledger.commit(attemptFailed(ledger.record, message.position, error, { isExcused }));
      return this.deadLetter(message, cause, error, attempt);
    }
    if (outcome.kind === 'reply' && !isReplay) {
      const headers = generationHeaders(ledger.vm.generation);
      headers.push([HEADER.attempt, String(attempt)]);
      if (outcome.contentType !== undefined) headers.push([HEADER.contentType, outcome.contentType]);
      const body = Buffer.from(outcome.body, 'base64');
      await new Outcome(bus, 'reply', ledger.name, cause).settle(body, headers, this.#replies);
      await step('message:replied', ledger.name);
      // The last owner can have died between the dead letter and the error that it meant to give this message.
      if (!this.#hasReplied && (await this.hasOwnReply(message)))
        await withdrawDeadLetter(bus, ledger.name, message.position);
      this.#hasReplied = true;
    }
    const { vm, record } = ledger;
    const rhythm = isReplay ? vm.rhythm : afterMessage(vm.rhythm, message.position.timeUs / 1000, Date.now());
    await ledger.commit({ ...messageDone(record, message.position), vm: { rhythm } });
  }

  async deadLetter(message: Message, cause: Cause, error: ErrorBody, madeAttempts?: number): Promise<void> {
    const { name, record } = this.ledger;
    const vm = liveVm(record);
    const attempts = madeAttempts ?? failedAttempts(record, message.position);
    const refusal = { vm: name, uid: vm?.uid ?? null, cause, error, attempts };
    const letter = await keepDeadLetter(this.services.bus, message, refusal);
    const headers = attempts > 0 ? generationHeaders(vm?.generation) : [];
    await replyWithError(this.services.bus, refusal, headers, this.#replies);
    // A lost host's answer can have come first. The message then comes up again, and `passIfSettled` finds that answer.
    if (await this.hasOwnReply(message)) return;
    await this.drop(message, deadLettered(record, cause, { code: error.code, attempts, letter }));
  }

  /** For a message that no replay will need, and that need not wait for a snapshot to leave the inbox. */
  async drop(message: Message, change: Change): Promise<void> {
    await this.ledger.commit(change);
    await this.lane.remove(message);
  }
}
