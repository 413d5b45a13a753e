import { CreateVm } from '../../../../schemas/commands/table.js';
import { type ErrorBody, TorporError, toTorporError } from '../../../../schemas/errors.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import { parse } from '../../../../schemas/parsing/parse.js';
import {
  isAfter,
  isSamePosition,
  type Position,
  positionKey,
  START,
} from '../../../../schemas/records/position.js';
import type { Cause } from '../../../../schemas/records/vm.js';
import { withdrawDeadLetter } from '../../../../src/bus/repositories/dead-letters.js';
import { causeOf, type Message } from '../../../../src/bus/storage/messages.js';
import { sizeOf } from '../../../../src/bus/repositories/parts.js';
import { unknownVm } from '../../../../src/bus/status.js';
import { lostTail, STREAM } from '../../../../src/bus/streams/definitions.js';
import { type Change, isAwake, liveVm } from '../../../../src/lifecycle/transitions/change.js';
import { repliesBlocked } from '../../../../src/lifecycle/replies-blocked.js';
import {
  attemptFailed,
  excusedAttempts,
  failedAttempts,
  messageDone,
  replaySkipped,
  wasAnswered,
} from '../../../../src/lifecycle/transitions/requests.js';
import { invalidId } from '../../intake/read-command.js';
import type { Services } from '../../services.js';
import { headersForAgent } from './agent-headers.js';
import { Answers } from './answers.js';
import { AskingWatch } from './asking-watch.js';
import { createVm } from '../commands/create.js';
import { isHostTrouble } from '../machine/host-trouble.js';
import type { Parts } from '../parts.js';
import { ReplaySuspects } from './replay-suspects.js';
import { Staging } from '../machine/staging.js';
import { type Attempt, beginTurn, type Turn } from './turn.js';

type Needs = Pick<Parts, 'ledger' | 'alarm' | 'activity' | 'lanes' | 'compute' | 'placement'>;

const HELD_UP_MS = 5000;
/** A checkpoint is due after so many messages, and a large one counts as several, so that the inbox stays in its budget. */
const BYTES_FOR_ONE_MESSAGE = 32 * 1024;

/** Takes a VM's messages one at a time, each to a reply or a dead letter. */
export class Inbox {
  readonly #answers: Answers;
  readonly #suspects = new ReplaySuspects();
  readonly #staging: Staging;
  readonly #asking: AskingWatch;
  #turn: Turn | undefined;
  #capturedTurn: Turn | undefined;
  #cursor: Position = START;
  #heldUpUntilMs = 0;

  constructor(
    private readonly services: Services,
    private readonly parts: Needs,
  ) {
    this.#answers = new Answers(services, parts.ledger, parts.lanes.inbox);
    this.#staging = new Staging(services.bus, parts.ledger.name);
    this.#asking = new AskingWatch(services, parts.ledger);
  }

  get turn(): Turn | undefined {
    return this.#turn;
  }

  /** On the wall clock: no message begins before this, as there is no room for its reply. */
  get heldUpUntilMs(): number {
    return this.#turn ? 0 : this.#heldUpUntilMs;
  }

  /** With `checkpoint: reply`, an answer waits for a snapshot that has it, and then for that to be stored. */
  get awaitsCapture(): boolean {
    const outcome = this.#turn?.job.outcome;
    const isReply = outcome?.ok === true && outcome.value.kind === 'reply' && !this.#turn?.isReplay;
    return (
      isReply && this.parts.ledger.vm.options.checkpoint === 'reply' && this.#capturedTurn !== this.#turn
    );
  }

  /** `turn` was answered before the capture began. */
  captured(turn: Turn | undefined): void {
    this.#capturedTurn = turn;
  }

  /** Tells the guest, if the message is in progress. Whatever the agent answers now goes nowhere. */
  abandon(position: Position): void {
    const { compute, activity } = this.parts;
    // An adopted guest can be at work on a message that this worker has not delivered. Any other guest ignores the call.
    compute.guest?.link.request('cancel', { key: positionKey(position) }).catch(() => undefined);
    if (!this.#turn || !isSamePosition(this.#turn.message.position, position)) return;
    this.#turn = undefined;
    activity.worked();
  }

  /** The first message that is not done with. */
  async peek(): Promise<Message | undefined> {
    const { ledger, lanes } = this.parts;
    const cursor = ledger.record.inbox;
    if (isAfter(this.#cursor, cursor)) lanes.inbox.rewind();
    this.#cursor = cursor;
    return lanes.inbox.peek(({ position }) => isAfter(position, cursor));
  }

  /** The first message that is not done with, if its sequence is at most this. Its arrival may not be here yet. */
  async storedBy(seq: number): Promise<Message | undefined> {
    this.parts.lanes.inbox.nudge();
    const message = await this.peek();
    return message && message.position.seq <= seq ? message : undefined;
  }

  /** A worker can die between a reply and its record. That reply counts before any rollback or snapshot. */
  async countStandingReply(): Promise<void> {
    const { ledger } = this.parts;
    const message = isAwake(ledger.record.vm) ? await this.peek() : undefined;
    if (!message || wasAnswered(ledger.record, message.position)) return;
    // A lost host's answer can arrive after a recovery. The machine that runs since has not had that message.
    if (!(await this.#answers.hasOwnReply(message, ledger.vm.generation?.token))) return;
    await withdrawDeadLetter(this.services.bus, ledger.name, message.position);
    await ledger.commit(messageDone(ledger.record, message.position));
  }

  /** Whether the agent's answer to this very message stands, and not an error. */
  hasOwnReply(message: Message): Promise<boolean> {
    return this.#answers.hasOwnReply(message);
  }

  async isReplaying(): Promise<boolean> {
    const message = await this.peek();
    return message !== undefined && wasAnswered(this.parts.ledger.record, message.position);
  }

  /** Does one thing toward answering the message. The loop comes back for the next, as commands go first. */
  async work(message: Message): Promise<void> {
    const { ledger, lanes } = this.parts;
    const isAnswered = wasAnswered(ledger.record, message.position);
    if (message.position.seq <= ledger.record.answered.seq && !isAnswered)
      this.services.log.error({ vm: ledger.name }, lostTail(STREAM.inbox));
    const [found, hasCommand, hasRoom] = await Promise.all([
      this.#answers.find(causeOf(message)),
      lanes.control.hasCommandBy(message.position.seq),
      this.#answers.hasRoomForReply(),
    ]);
    // A command that is still queued during a replay is waiting for that.
    if (hasCommand && !isAnswered) return;
    const isHeldUp = !hasRoom && !found && !isAnswered;
    if (isHeldUp) this.#heldUpUntilMs = Date.now() + HELD_UP_MS;
    const change = repliesBlocked(liveVm(ledger.record), isHeldUp);
    if (change) await ledger.commit(change);
    if (!isHeldUp) await this.offer(message, Promise.resolve(found));
  }

  /** Like `work`, for a message that is known to come before every queued command. */
  async offer(message: Message, found = this.#answers.find(causeOf(message))): Promise<void> {
    const { ledger, compute, activity, alarm } = this.parts;
    const { hasInvalidId, ...cause } = causeOf(message);
    const standing = await this.#answers.passIfSettled(message, cause, found);
    if (standing === 'passed') return;
    try {
      if (hasInvalidId) throw invalidId();
      const headers = headersForAgent(message.headers);
      if (!liveVm(ledger.record)) await this.#createFor(message, cause);
      const isReplay = standing !== undefined;
      const attempt = standing?.attempts ?? failedAttempts(ledger.record, message.position) + 1;
      const next = { message, cause, headers, attempt, isReplay, standing: standing?.data };
      if (await this.#giveUpIfSpent(next)) return;

      if (compute.guest) {
        const { guest } = compute;
        if (!(await this.#staging.sendPart(guest, next)))
          this.#turn = beginTurn(guest, ledger.vm, next, alarm, this.#asking);
        activity.worked();
      } else {
        // The turn begins on a later round: a wake can rewind the inbox, and a command can come meanwhile.
        await compute.wake(cause);
      }
    } catch (thrown) {
      ledger.rethrowIfFatal(thrown);
      const error = toTorporError(thrown);
      // The message waits for a host that is only in trouble, and the VM's record says why.
      if (error.retryable && liveVm(ledger.record)) return;
      if (isHostTrouble(error)) throw error;
      // A wake that failed may have rewound the inbox first.
      if ((await this.peek())?.position.seq !== message.position.seq) return;
      if (standing !== undefined) return ledger.commit(messageDone(ledger.record, message.position));
      await this.#answers.deadLetter(message, cause, error.toJSON());
    }
  }

  /** Settles the turn if the agent has finished it. A VM that is about to go needs no snapshot first. */
  async advance({ isLast = false } = {}): Promise<void> {
    const turn = this.#turn;
    const outcome = turn?.job.outcome;
    if (turn?.guest !== this.parts.compute.current) {
      // The VM slept or was rolled back, and the message is offered to its next machine.
      this.#turn = undefined;
    } else if (turn && outcome?.ok === true) {
      const { local, stored } = this.parts.ledger.vm;
      if (!isLast && (this.awaitsCapture || (this.#capturedTurn === turn && local.digest !== stored.digest)))
        return;
      await this.#answers.settle(turn, outcome.value);
      this.parts.activity.worked(1 + Math.floor(sizeOf(turn.message) / BYTES_FOR_ONE_MESSAGE));
      this.#suspects.finished(turn);
      this.#turn = undefined;
    } else if (turn && outcome?.ok === false) {
      turn.guest.giveUp(toTorporError(outcome.error).message);
    }
  }

  /** A message that was in progress when the machine was lost may be what killed it. */
  blameTurn(isBlameless: boolean): Change {
    const turn = this.#turn;
    this.#turn = undefined;
    if (isBlameless) return {};
    const { ledger, compute } = this.parts;
    const staged = turn ? undefined : this.#staging.latestFor(compute.current);
    if (staged && !wasAnswered(ledger.record, staged)) {
      const message =
        "The VM's machine stopped while it was given the parts of the message. It may need more memory.";
      return attemptFailed(ledger.record, staged, new TorporError('agent_crashed', message).toJSON());
    }
    if (!turn || turn.isReplay) {
      if (turn) this.#suspects.blame(turn);
      else if (this.parts.ledger.vm.unsavedExecs === 0) this.#suspects.blameLast(this.parts.compute.current);
      return {};
    }
    const { position } = turn.message;
    const error = new TorporError(
      'agent_crashed',
      `The VM's machine stopped while it worked on the message: ${turn.guest.endReason ?? ''}.`,
    );
    return attemptFailed(this.parts.ledger.record, position, error.toJSON());
  }

  /** Dead-letters each unanswered message whose sequence is at most this. */
  async refuseUpTo(seq: number, error: ErrorBody): Promise<void> {
    const { ledger } = this.parts;
    this.#turn = undefined;
    for (let message = await this.storedBy(seq); message; message = await this.storedBy(seq)) {
      const cause = causeOf(message);
      const standing = await this.#answers.passIfSettled(message, cause);
      if (standing === undefined) await this.#answers.deadLetter(message, cause, error);
      else if (standing !== 'passed') await ledger.commit(messageDone(ledger.record, message.position));
    }
  }

  async #createFor({ headers }: Message, cause: Cause): Promise<void> {
    const { ledger } = this.parts;
    const [template, snapshot] = [
      headerValue(headers, HEADER.template),
      headerValue(headers, HEADER.snapshot),
    ];
    if (template === undefined && snapshot === undefined) throw unknownVm(ledger.name);
    const request = parse(
      CreateVm,
      { vm: ledger.name, template, snapshot },
      `header ${HEADER.template} or ${HEADER.snapshot}`,
    );
    await createVm(this.services, this.parts, request, cause, { needsHost: false });
  }

  async #giveUpIfSpent({ message, cause, attempt, isReplay }: Attempt): Promise<boolean> {
    const { ledger } = this.parts;
    const { record, vm } = ledger;
    if (isReplay && this.#suspects.lossesTo(message.position) >= vm.options.maxAttempts) {
      await this.#answers.drop(message, replaySkipped(record, vm, cause));
      return true;
    }
    const counted = attempt - excusedAttempts(record, message.position);
    if (isReplay || !record.attempts || counted <= vm.options.maxAttempts) return false;
    await this.#answers.deadLetter(message, cause, record.attempts.error);
    return true;
  }
}
