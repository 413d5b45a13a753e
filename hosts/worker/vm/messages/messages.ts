import type { CreateVm } from '../../../../schemas/commands/vm/create.js';
import { type ErrorBody, TorporError, toTorporError } from '../../../../schemas/errors.js';
import type { Cause } from '../../../../schemas/records/cause.js';
import { isAfter, isSamePosition, type Position, START } from '../../../../schemas/records/position.js';
import { sizeOf } from '../../../../src/bus/repositories/requests/parts.js';
import { causeOf, type Message } from '../../../../src/bus/stored.js';
import { lostTailWarning } from '../../../../src/bus/streams/consumers.js';
import { asideAt, asideRemoved, openAsides } from '../../../../src/lifecycle/transitions/asides.js';
import { type Change, combine, isAwake } from '../../../../src/lifecycle/transitions/change.js';
import { succeeded } from '../../../../src/lifecycle/transitions/commands.js';
import {
  attemptFailed,
  excusedAttempts,
  failedAttempts,
  messageCancelled,
  messageDone,
  parkedUntilMs,
  replaySkipped,
  repliesBlocked,
  wasAnswered,
} from '../../../../src/lifecycle/transitions/messages.js';
import { invalidId } from '../../intake/read-command.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import { isHostTrouble } from '../machine/host-trouble.js';
import type { VmMachine } from '../machine/machine.js';
import type { Unplaced } from '../machine/placement.js';
import { headersForAgent } from './agent-headers.js';
import { Answers, type AnswersDeps } from './answers.js';
import { AskingWatch } from './asking-watch.js';
import { findCancellable } from './cancellable.js';
import { assertMayInstruct, createRequestOf, isDroppedIfNoVm } from './instructions.js';
import { ReplaySuspects } from './replay-suspects.js';
import { Returns, turnKeyOf } from './returns.js';
import { Staging } from './staging.js';
import { type Attempt, beginTurn, type Turn } from './turn.js';

/** How long messages wait before the VM looks again for room for their replies. */
const BLOCKED_MS = 5000;
/** A checkpoint is due after so many messages, and a large one counts as several, so that the inbox stays in its budget. */
const BYTES_FOR_ONE_MESSAGE = 32 * 1024;
/** A message that is set aside counts as several too, because its entry stays in the record until a later snapshot. */
const MESSAGES_FOR_ONE_ASIDE = 8;

type HelperDeps = AnswersDeps & BusWith<'parts'>;
interface MessagesDeps extends HelperDeps, Pick<ActorServices, 'activity' | 'doorbell' | 'log'> {
  machine: Pick<VmMachine, 'guest' | 'recordedGuest' | 'wake'>;
  commands: () => {
    lane: { hasCommandBy(seq: number): Promise<boolean> };
    createForMessage(request: CreateVm, cause: Cause): Promise<Unplaced | undefined>;
  };
}

/** The actor's unit that takes a VM's messages, one at a time, each to a reply or a dead letter. */
export class Messages {
  readonly #answers: Answers;
  readonly #suspects = new ReplaySuspects();
  readonly #staging: Staging;
  readonly #returns: Returns;
  readonly #asking: AskingWatch;
  #turn: Turn | undefined;
  #capturedTurn: Turn | undefined;
  #cursor: Position = START;
  #blockedUntilMs = 0;

  constructor(private readonly deps: MessagesDeps) {
    this.#answers = new Answers(deps);
    this.#staging = new Staging(deps);
    this.#returns = new Returns(deps);
    this.#asking = new AskingWatch(deps);
  }

  get turn(): Turn | undefined {
    return this.#turn;
  }

  /** When, on the wall clock, the next message is due. It may be parked, or wait for room for its reply. */
  dueAtMs({ position }: Message): number {
    const vm = this.deps.record.liveVm;
    return Math.max(vm ? parkedUntilMs(vm, position) : 0, this.#turn ? 0 : this.#blockedUntilMs);
  }

  /** With `checkpoint: reply`, an answer waits for a snapshot that has it, and then for that to be stored. */
  get awaitsCapture(): boolean {
    const result = this.#turn?.job.result;
    const isReply = result?.status === 'fulfilled' && result.value.kind === 'reply' && !this.#turn?.isReplay;
    return isReply && this.deps.record.vm.options.checkpoint === 'reply' && this.#capturedTurn !== this.#turn;
  }

  /** Runs a checkpoint, and notes that it has the answer that was waiting when it began. */
  async captureWith(checkpoint: () => Promise<void>): Promise<void> {
    const answered = this.awaitsCapture ? this.#turn : undefined;
    await checkpoint();
    if (answered) this.#capturedTurn = answered;
  }

  /** The next message: the first one after the record's cursor. */
  async peek(): Promise<Message | undefined> {
    const { record, inbox } = this.deps;
    const cursor = record.value.inbox;
    if (isAfter(this.#cursor, cursor)) inbox.rewind();
    this.#cursor = cursor;
    const stored = await inbox.peek(({ position }) => isAfter(position, cursor));
    return stored && this.#returns.resolve(stored);
  }

  /** The next message, if its sequence is at most `seq`. This asks the bus, as no nudge may have come for it yet. */
  async peekUpTo(seq: number): Promise<Message | undefined> {
    this.deps.inbox.nudge();
    const message = await this.peek();
    return message && message.position.seq <= seq ? message : undefined;
  }

  /** Moves the cursor past a message whose worker died just after replying. Call before any rollback or snapshot. */
  async countStandingReply(): Promise<void> {
    const { record } = this.deps;
    const message = isAwake(record.value.vm) ? await this.peek() : undefined;
    if (!message || wasAnswered(record.value, message.position)) return;
    // A lost host's answer can arrive after a recovery. The machine that runs since has not had that message.
    if (await this.#answers.confirmAnswered(message, record.vm.generation?.token))
      await this.#answers.passAnswered(message, this.#attemptsAt(message) + 1);
  }

  async isReplaying(): Promise<boolean> {
    const message = await this.peek();
    return message !== undefined && wasAnswered(this.deps.record.value, message.position);
  }

  /** Does one thing toward answering the message. The loop comes back for the next, as commands go first. */
  async work(message: Message): Promise<Unplaced | undefined> {
    const { log, record, commands } = this.deps;
    const isAnswered = wasAnswered(record.value, message.position);
    if (message.position.seq <= record.value.answered.seq && !isAnswered)
      log.error({ vm: record.name }, lostTailWarning());
    const [found, hasCommand, hasRoom] = await Promise.all([
      this.#answers.find(causeOf(message)),
      commands().lane.hasCommandBy(message.position.seq),
      this.#answers.hasRoomForReply(),
    ]);
    // A command that is still queued during a replay is waiting for the replay to end.
    if (hasCommand && !isAnswered) return undefined;
    const isBlocked = !hasRoom && !found && !isAnswered;
    if (isBlocked) this.#blockedUntilMs = Date.now() + BLOCKED_MS;
    const change = repliesBlocked(record.liveVm, isBlocked);
    if (change) await record.commit(change);
    return isBlocked ? undefined : this.offer(message, Promise.resolve(found));
  }

  /** Like `work`, for a message that is known to come before every queued command. */
  async offer(message: Message, found = this.#answers.find(causeOf(message))): Promise<Unplaced | undefined> {
    const { record, machine, activity, commands, telemetry } = this.deps;
    const { hasInvalidId, ...sent } = causeOf(message);
    const earlier = await this.#answers.passIfSettled(message, sent, found);
    if (earlier === 'passed') return undefined;
    const isReplay = earlier !== undefined;
    const cause = isReplay ? sent : telemetry.taken(record.name, 'message', sent, message.position);
    try {
      if (hasInvalidId) throw invalidId();
      if (!isReplay) assertMayInstruct(message);
      const headers = headersForAgent(message.headers);
      if (!record.liveVm && isDroppedIfNoVm(message))
        return await this.#answers.dropForNoVm(message, cause).then(() => undefined);
      const noPlace = record.liveVm
        ? undefined
        : await commands().createForMessage(createRequestOf(record.name, message), cause);
      if (noPlace) return noPlace;
      const attempt = earlier?.attempts ?? this.#attemptsAt(message) + 1;
      const returns = this.#returns.countAt(message);
      const next = { message, cause, headers, attempt, returns, isReplay, standing: earlier?.data };
      if (await this.#endIfOutOfAttempts(next)) return undefined;

      const { guest } = machine;
      // The turn begins on a later round: a wake can rewind the inbox, and a command can come meanwhile.
      if (!guest) return await machine.wake(cause);
      if (!(await this.#staging.sendPart(guest, next)))
        this.#turn = beginTurn(this.deps, guest, next, this.#asking);
      activity.worked();
    } catch (thrown) {
      record.rethrowIfFatal(thrown);
      const error = toTorporError(thrown);
      // After an error that may pass, the message stays in the inbox, and the VM's record says why.
      if (error.retryable && record.liveVm) return undefined;
      if (isHostTrouble(error)) throw error;
      // A wake that failed may have rewound the inbox first.
      if ((await this.peek())?.position.seq !== message.position.seq) return undefined;
      if (earlier) await this.#answers.passAnswered(message, earlier.attempts);
      else await this.#answers.deadLetter(message, cause, error.toJSON(), this.#attemptsAt(message));
    }
    return undefined;
  }

  /** Settles the turn if the agent has finished it. With `isLast`, the VM is about to go and needs no snapshot first. */
  async advance({ isLast = false } = {}): Promise<void> {
    const { record, machine, activity, step } = this.deps;
    const turn = this.#turn;
    const result = turn?.job.result;
    if (turn?.guest !== machine.recordedGuest) {
      // The VM slept or was rolled back, and the message is offered to its next machine.
      this.#turn = undefined;
    } else if (turn && result?.status === 'fulfilled') {
      const awaitsUpload = this.#capturedTurn === turn && record.vm.local.digest !== record.vm.stored.digest;
      if (!isLast && (this.awaitsCapture || awaitsUpload)) return;
      await this.#answers.settle(turn, result.value);
      await step('message:settled', record.name);
      turn.guest.link.settle(turn.key);
      const count = result.value.kind === 'aside' ? MESSAGES_FOR_ONE_ASIDE : 1;
      activity.worked(count + Math.floor(sizeOf(turn.message) / BYTES_FOR_ONE_MESSAGE));
      this.#suspects.finished(turn);
      this.#turn = undefined;
    } else if (turn && result?.status === 'rejected') {
      turn.guest.giveUp(toTorporError(result.reason).message);
    }
  }

  /** Ends the turn of a lost machine. A message that was in progress may be what killed it, so the attempt counts. */
  blameTurn(isBlameless: boolean): Change | undefined {
    const { record, machine } = this.deps;
    const turn = this.#turn;
    this.#turn = undefined;
    if (isBlameless) return undefined;
    const crashed = (position: Position, when: string): Change => {
      const error = new TorporError('agent_crashed', `The VM's machine stopped while ${when}.`);
      return attemptFailed(record.value, position, error.toJSON());
    };
    if (turn && !turn.isReplay)
      return crashed(turn.message.position, `it worked on the message: ${turn.guest.endReason ?? ''}`);
    const staged = turn ? undefined : this.#staging.latestFor(machine.recordedGuest);
    if (staged && !wasAnswered(record.value, staged))
      return crashed(staged, 'it was given the parts of the message. It may need more memory');
    if (turn) this.#suspects.blame(turn);
    else if (record.vm.unsavedExecs === 0) this.#suspects.blameLast(machine.recordedGuest);
    return undefined;
  }

  /** Runs `vm.cancel`. The sender gets the error `cancelled`, no dead letter is kept, and a sleeping VM is not woken. */
  async cancel(id: string | undefined, cause: Cause): Promise<void> {
    const { step, record, machine, activity, inbox } = this.deps;
    const message = await findCancellable(
      { ...this.deps, answers: this.#answers, returns: this.#returns },
      id,
      cause,
    );
    if (!message) return record.commit(succeeded<'vm.cancel'>(cause, { message: null }));

    const { position } = message;
    const isInProgress = this.#turn !== undefined && isSamePosition(this.#turn.message.position, position);
    const attempts = this.#attemptsAt(message) + Number(isInProgress);
    if (!(await this.#answers.replyCancelled(message, cause, attempts))) return;
    await step('cancel:replied', record.name);
    // An adopted guest can be at work on a message that this worker has not delivered. Any other guest ignores the call.
    machine.guest?.link.request('cancel', { key: turnKeyOf(message) }).catch(() => undefined);
    if (isInProgress) {
      this.#turn = undefined;
      activity.worked();
    }
    const head = await this.peekUpTo(position.seq);
    const moved =
      head && isSamePosition(head.position, position) ? messageDone(record.value, position) : undefined;
    const { id: cancelled, position: first } = causeOf(message);
    const event = messageCancelled(record.vm, { id: cancelled, position }, cause);
    await record.commit(combine(moved, asideRemoved(record.vm, first), event));
    if (message.firstPosition) await inbox.remove({ ...message, position: first });
    await inbox.remove(message);
  }

  /** Dead-letters each unanswered message whose sequence is at most `seq`, and each that is set aside. */
  async refuseUpTo(seq: number, error: ErrorBody): Promise<void> {
    const { record } = this.deps;
    this.#turn = undefined;
    for (let message = await this.peekUpTo(seq); message; message = await this.peekUpTo(seq)) {
      const cause = causeOf(message);
      const earlier = await this.#answers.passIfSettled(message, cause);
      if (earlier === undefined)
        await this.#answers.deadLetter(message, cause, error, this.#attemptsAt(message));
      else if (earlier !== 'passed') await this.#answers.passAnswered(message, earlier.attempts);
    }
    for (const { position, attempt } of openAsides(record.value)) {
      const message = await this.deps.inbox.at(position);
      if (message)
        await this.#answers.deadLetter(
          message,
          causeOf(message),
          error,
          attempt,
          asideRemoved(record.vm, position),
        );
    }
  }

  /** How many attempts at the message have failed. The attempt that set it aside has not failed: it continues. */
  #attemptsAt(message: Message): number {
    const beforeReturn = (this.#returns.asideOf(message)?.attempt ?? 1) - 1;
    return beforeReturn + failedAttempts(this.deps.record.value, message.position);
  }

  /** Ends a message that has used up its attempts, and returns whether it did. */
  async #endIfOutOfAttempts({ message, cause, attempt, isReplay }: Attempt): Promise<boolean> {
    const { value, vm } = this.deps.record;
    if (isReplay && this.#suspects.lossesTo(message.position) >= vm.options.maxAttempts) {
      const skipped = replaySkipped(vm, cause);
      // A message that was set aside stays in the inbox, as its return has none of its bytes.
      if (asideAt(vm, message.position))
        await this.deps.record.commit(combine(messageDone(value, message.position), skipped));
      else await this.#answers.drop(message, skipped);
      return true;
    }
    const counted = attempt - excusedAttempts(value, message.position);
    const error = failedAttempts(value, message.position) > 0 ? value.attempts?.error : undefined;
    if (isReplay || !error || counted <= vm.options.maxAttempts) return false;
    await this.#answers.deadLetter(message, cause, error, attempt - 1);
    return true;
  }
}
