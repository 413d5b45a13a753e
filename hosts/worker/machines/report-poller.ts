import { setTimeout } from 'node:timers/promises';
import {
  type AgentRequest,
  type Answer,
  type GuestStatus,
  IDLE_STATUS,
  type Report,
} from '../../../schemas/guest/agent-requests.js';
import type { Guest } from './guest.js';

/** Each report delays the next poll by these amounts, so that one VM gets a bounded share of its host. */
const COST_MS = { report: 2, request: 2, character: 1 / 2048, logCharacter: 1 / 256 };
/** A guest that has been quiet may run up this much cost before its polls are delayed. */
const BURST_MS = 1000;

/** Polls one guest for its agent's requests, status and log, one report at a time. */
export class ReportPoller {
  /** The requests that this worker has not answered, oldest first. */
  readonly requests = new Map<number, AgentRequest>();
  status: GuestStatus = IDLE_STATUS;
  #afterRef = 0;
  #logFrom = 0;
  #nextPollAtMs = 0;
  #lastAnswerRead: Promise<unknown> = Promise.resolve();

  constructor(readonly guest: Guest) {}

  async next(): Promise<Report> {
    // The next poll waits until the guest has read the last answer.
    await this.#lastAnswerRead;
    const delayMs = this.#nextPollAtMs - performance.now();
    if (delayMs > 0) await setTimeout(delayMs);
    const cursor = { afterRef: this.#afterRef, logFrom: this.#logFrom, seen: this.status };
    return this.guest.link.request('poll', cursor);
  }

  /** Applies a report. Call it once the report's log is stored on the bus. */
  apply({ status, open, requests, log }: Report): void {
    this.status = status;
    this.#logFrom = log.end;
    for (const request of requests) {
      if (request.ref > this.#afterRef) this.requests.set(request.ref, request);
      this.#afterRef = Math.max(this.#afterRef, request.ref);
    }
    for (const ref of this.requests.keys()) if (!open.includes(ref)) this.requests.delete(ref);
    const costMs =
      COST_MS.report +
      COST_MS.request * requests.length +
      COST_MS.character * JSON.stringify(requests).length +
      COST_MS.logCharacter * log.text.length;
    this.#nextPollAtMs = Math.max(this.#nextPollAtMs, performance.now() - BURST_MS) + costMs;
  }

  answer(answer: Answer): void {
    const { guest } = this;
    this.requests.delete(answer.ref);
    // A failure means that the guest has ended, which the next poll shows.
    this.#lastAnswerRead = guest
      .giveUpIfHung(guest.link.request('answer', { answers: [answer] }), 0)
      .catch(() => undefined);
  }
}
