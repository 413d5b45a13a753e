import { TorporError } from '../../../schemas/errors.js';
import { LIMITS, MIB } from '../../../schemas/limits.js';
import type { AgentRequest, Answer, Operation } from '../../../schemas/guest/agent-requests.js';

/** Of one report, which must fit in a frame. */
const REPORT_BYTES = MIB;

interface Entry {
  request: AgentRequest;
  /** It has come, and is kept back. */
  answer?: Answer;
  resolve(result: unknown): void;
  reject(error: TorporError): void;
}

/** The agent's calls that wait for the host. They are in a snapshot like all else, and are offered again after it. */
export class Requests {
  readonly #entries = new Map<number, Entry>();
  readonly #onChange: () => void;
  #count = 0;
  #withdrawn = 0;

  constructor(onChange: () => void) {
    this.#onChange = onChange;
  }

  get withdrawn(): number {
    return this.#withdrawn;
  }

  get open(): AgentRequest[] {
    return [...this.#entries.values()].map(({ request }) => request);
  }

  /** `signal` withdraws it. The supervisor's own requests have room beyond the agent's limit. */
  add(turn: string | null, operation: Operation, signal?: AbortSignal): Promise<unknown> {
    const most = LIMITS.openRequests * (operation.op === 'effectRelease' ? 2 : 1);
    if (this.#entries.size >= most)
      throw new TorporError('queue_full', `${most} calls are waiting, which is the limit. Await some first.`);
    const request = { ref: ++this.#count, turn, operation };
    signal?.addEventListener('abort', () => {
      this.withdraw((other) => other === request, new TorporError('cancelled', 'The caller has gone.'));
    });
    return new Promise((resolve, reject) => {
      this.#entries.set(request.ref, { request, resolve, reject });
      this.#onChange();
    });
  }

  after(ref: number): AgentRequest[] {
    let bytes = 0;
    return [...this.#entries.values()]
      .filter(({ request, answer }) => request.ref > ref && !answer)
      .map(({ request }) => request)
      .filter((request) => (bytes += JSON.stringify(request).length) <= REPORT_BYTES);
  }

  take(answers: Answer[]): void {
    for (const answer of answers) {
      const entry = this.#entries.get(answer.ref);
      if (entry) entry.answer = answer;
    }
  }

  /** Passes on the answers that have come, as far as `mayPass` allows. */
  pass(mayPass: (request: AgentRequest) => boolean): void {
    for (const entry of this.#entries.values()) {
      const { request, answer } = entry;
      if (!answer || !mayPass(request)) continue;
      this.#entries.delete(request.ref);
      if (answer.error) entry.reject(new TorporError(answer.error));
      else entry.resolve(answer.result);
    }
  }

  withdraw(which: (request: AgentRequest) => boolean, error: TorporError): void {
    for (const entry of this.#entries.values()) {
      if (!which(entry.request)) continue;
      this.#entries.delete(entry.request.ref);
      this.#withdrawn++;
      entry.reject(error);
      this.#onChange();
    }
  }
}
