import { CreateVm } from '../../../schemas/commands.js';
import { type ErrorBody, TorporError, toTorporError } from '../../../schemas/errors.js';
import { HEADER, headerValue } from '../../../schemas/headers.js';
import { parse } from '../../../schemas/parse.js';
import { isAfter, isSamePosition, type Position, positionKey, START } from '../../../schemas/position.js';
import type { Cause } from '../../../schemas/records.js';
import { intakeCaughtUp } from '../../../src/bus/consumers.js';
import { keepDeadLetter, replyWithError } from '../../../src/bus/dead-letters.js';
import { causeOf, type Message } from '../../../src/bus/messages.js';
import { Outcome } from '../../../src/bus/outcomes.js';
import { unknownVm } from '../../../src/bus/status.js';
import { subjects } from '../../../src/bus/subjects.js';
import { type Change, liveVm } from '../../../src/lifecycle/change.js';
import {
  attemptFailed,
  deadLettered,
  failedAttempts,
  messageDone,
  replaySkipped,
  wasAnswered,
} from '../../../src/lifecycle/request-changes.js';
import type { TurnOutcome } from '../../channel/protocol.js';
import type { Guest } from '../guest.js';
import { invalidId } from '../read-command.js';
import type { Services } from '../services.js';
import { generationHeaders, headersForAgent } from './agent-headers.js';
import { createVm } from './create.js';
import type { Parts } from './parts.js';
import { type Attempt, beginTurn, type Turn } from './turn.js';

/** A machine that stops this soon after a replay, with nothing else done, may have been stopped by that message. */
const SUSPECT_MS = 10_000;

type Needs = Pick<Parts, 'ledger' | 'alarm' | 'activity' | 'lanes' | 'compute'>;

/** Takes a VM's messages one at a time, each to a reply or a dead letter. */
export class Inbox {
  readonly #services: Services;
  readonly #parts: Needs;
  /** The record has room for the attempts at one message, and that is the first without a reply. */
  readonly #replayDeaths = new Map<string, number>();
  #turn: Turn | undefined;
  #lastReplayed: { position: Position; guest: Guest; atMs: number } | undefined;
  #cursor: Position = START;
  #caughtUpFor: Position = START;

  constructor(services: Services, parts: Needs) {
    this.#services = services;
    this.#parts = parts;
  }

  get turnInProgress(): boolean {
    return this.#turn !== undefined;
  }

  /** The first message that is not done with. */
  async peek(): Promise<Message | undefined> {
    const { ledger, lanes } = this.#parts;
    const cursor = ledger.record.inbox;
    if (isAfter(this.#cursor, cursor)) lanes.inbox.rewind();
    this.#cursor = cursor;
    return lanes.inbox.peek(({ position }) => isAfter(position, cursor));
  }

  /** The first message that is not done with, if the bus stored it by this time. Its arrival may not be here yet. */
  async storedBy(timeUs: number): Promise<Message | undefined> {
    this.#parts.lanes.inbox.nudge();
    const message = await this.peek();
    return message && message.position.timeUs <= timeUs ? message : undefined;
  }

  async isReplaying(): Promise<boolean> {
    const message = await this.peek();
    return message !== undefined && wasAnswered(this.#parts.ledger.record, message.position);
  }

  /** Does one thing toward answering the message. The loop comes back for the next, as commands go first. */
  async work(message: Message): Promise<void> {
    const { ledger, lanes, compute, activity, alarm } = this.#parts;
    if (!isSamePosition(message.position, this.#caughtUpFor)) {
      // A command that was sent before this message may still be on its way to the control lane.
      await intakeCaughtUp(this.#services.bus, this.#services.stopping);
      this.#caughtUpFor = message.position;
      lanes.control.nudge();
      return;
    }
    const { hasInvalidId, ...cause } = causeOf(message);
    const standing = await this.#passIfSettled(message, cause);
    if (standing === 'passed') return;
    try {
      if (hasInvalidId) throw invalidId();
      const headers = headersForAgent(message.headers);
      if (!liveVm(ledger.record)) await this.#createFor(message, cause);
      const isReplay = standing !== undefined;
      const attempt = standing ?? failedAttempts(ledger.record, message.position) + 1;
      if (await this.#giveUpIfSpent({ message, cause, headers, attempt, isReplay })) return;
      // A wake can rewind the inbox, and takes long enough for a command to come.
      if (!compute.guest) await compute.wake(cause);
      else
        this.#turn = beginTurn(
          compute.guest,
          ledger.vm,
          { message, cause, headers, attempt, isReplay },
          alarm,
        );
      if (this.#turn) activity.worked();
    } catch (thrown) {
      ledger.rethrowIfFatal(thrown);
      const error = toTorporError(thrown);
      // The message waits for a host that is only in trouble, and the VM's record says why.
      if (error.retryable && liveVm(ledger.record)) return;
      if (error.retryable) throw error;
      // A wake that failed may have rewound the inbox first.
      if ((await this.peek())?.position.seq !== message.position.seq) return;
      if (standing !== undefined) return ledger.commit(messageDone(ledger.record, message.position));
      await this.#deadLetter(message, cause, error.toJSON());
    }
  }

  /** Settles the turn if the agent has finished it. */
  async advance(): Promise<void> {
    const turn = this.#turn;
    const outcome = turn?.job.outcome;
    if (turn?.guest !== this.#parts.compute.current) {
      // The VM slept or was rolled back, and the message is offered to its next machine.
      this.#turn = undefined;
    } else if (turn && outcome?.ok === true) {
      await this.#settle(turn, outcome.value);
      this.#parts.activity.worked(1);
      if (turn.isReplay)
        this.#lastReplayed = { position: turn.message.position, guest: turn.guest, atMs: performance.now() };
      else this.#lastReplayed = undefined;
      this.#turn = undefined;
    } else if (turn && outcome?.ok === false) {
      turn.guest.giveUp(toTorporError(outcome.error).message);
    }
  }

  /** A message that was in progress when the machine was lost may be what killed it. */
  blameTurn(): Change {
    const turn = this.#turn;
    this.#turn = undefined;
    if (!turn || turn.isReplay) {
      const last = this.#lastReplayed;
      const isRecent =
        last && last.guest === this.#parts.compute.current && performance.now() - last.atMs < SUSPECT_MS;
      const suspect =
        turn?.message.position ??
        (isRecent && this.#parts.ledger.vm.unsavedExecs === 0 ? last.position : undefined);
      if (suspect)
        this.#replayDeaths.set(positionKey(suspect), (this.#replayDeaths.get(positionKey(suspect)) ?? 0) + 1);
      return {};
    }
    const { position } = turn.message;
    const error = new TorporError(
      'agent_crashed',
      `The VM's machine stopped while it worked on the message: ${turn.guest.endReason ?? ''}.`,
    );
    return attemptFailed(this.#parts.ledger.record, position, error.toJSON());
  }

  /** Dead-letters each unanswered message that the bus stored by this time. */
  async refuseUpTo(timeUs: number, error: ErrorBody): Promise<void> {
    const { ledger } = this.#parts;
    this.#turn = undefined;
    for (let message = await this.storedBy(timeUs); message; message = await this.storedBy(timeUs)) {
      const cause = causeOf(message);
      const standing = await this.#passIfSettled(message, cause);
      if (standing === undefined) await this.#deadLetter(message, cause, error);
      else if (standing !== 'passed') await ledger.commit(messageDone(ledger.record, message.position));
    }
  }

  /** Passes over a repeat. For a message whose own answer stands, gives the attempt that answered. */
  async #passIfSettled(message: Message, cause: Cause): Promise<'passed' | number | undefined> {
    const { ledger } = this.#parts;
    const outcome = new Outcome(this.#services.bus, 'reply', ledger.name, cause);
    const standing = await outcome.standing();
    const isReplay = wasAnswered(ledger.record, message.position);
    // A reply can expire before the snapshot that makes its replay needless.
    if (!standing) return isReplay ? 1 : undefined;
    const attempts = Number(headerValue(standing.headers, HEADER.attempt) ?? 1);
    const code = headerValue(standing.headers, HEADER.error);
    if (!standing.isOwn) {
      await outcome.repeat(standing);
      await this.#drop(message, messageDone(ledger.record, message.position));
    } else if (code !== undefined && isReplay) {
      await this.#drop(message, messageDone(ledger.record, message.position));
    } else if (code !== undefined) {
      // A crash came between the refusal and its event.
      const letter = subjects.deadLetter(ledger.name, message.position);
      await this.#drop(message, deadLettered(ledger.record, cause, { code, attempts, letter }));
    } else {
      return attempts;
    }
    return 'passed';
  }

  async #createFor({ headers }: Message, cause: Cause): Promise<void> {
    const { ledger } = this.#parts;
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
    await createVm(this.#services, ledger, request, cause);
  }

  async #giveUpIfSpent({ message, cause, attempt, isReplay }: Attempt): Promise<boolean> {
    const { ledger } = this.#parts;
    const { record, vm } = ledger;
    if (isReplay && (this.#replayDeaths.get(positionKey(message.position)) ?? 0) >= vm.options.maxAttempts) {
      await this.#drop(message, replaySkipped(record, vm, cause));
      return true;
    }
    if (isReplay || !record.attempts || attempt <= vm.options.maxAttempts) return false;
    await this.#deadLetter(message, cause, record.attempts.error);
    return true;
  }

  async #settle({ message, cause, attempt, isReplay }: Turn, outcome: TurnOutcome): Promise<void> {
    const { ledger } = this.#parts;
    const { bus, step } = this.#services;
    if (outcome.kind === 'failure' && !isReplay) {
      const error = { code: outcome.code, message: outcome.message, retryable: outcome.code === 'timeout' };
      if (outcome.retry) return ledger.commit(attemptFailed(ledger.record, message.position, error));
      return this.#deadLetter(message, cause, error, attempt);
    }
    if (outcome.kind === 'reply' && !isReplay) {
      const headers = generationHeaders(ledger.vm.generation);
      headers.push([HEADER.attempt, String(attempt)]);
      if (outcome.contentType !== undefined) headers.push([HEADER.contentType, outcome.contentType]);
      await new Outcome(bus, 'reply', ledger.name, cause).settle(
        Buffer.from(outcome.body, 'base64'),
        headers,
      );
      await step('message:replied', ledger.name);
    }
    await ledger.commit(messageDone(ledger.record, message.position));
  }

  async #deadLetter(message: Message, cause: Cause, error: ErrorBody, madeAttempts?: number): Promise<void> {
    const { name, record } = this.#parts.ledger;
    const vm = liveVm(record);
    const attempts = madeAttempts ?? failedAttempts(record, message.position);
    const refusal = { vm: name, uid: vm?.uid ?? null, cause, error, attempts };
    const letter = await keepDeadLetter(this.#services.bus, message, refusal);
    await replyWithError(this.#services.bus, refusal, attempts > 0 ? generationHeaders(vm?.generation) : []);
    await this.#drop(message, deadLettered(record, cause, { code: error.code, attempts, letter }));
  }

  /** For a message that no replay will need, and that need not wait for a snapshot to leave the inbox. */
  async #drop(message: Message, change: Change): Promise<void> {
    await this.#parts.ledger.commit(change);
    await this.#parts.lanes.inbox.remove(message);
  }
}
