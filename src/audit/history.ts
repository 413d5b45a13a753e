// Checks one VM's numbered events for gaps, duplicates and generations that overlap.
import { z } from 'zod';

/** A restore for these reasons replaces a running generation. Any other needs the previous generation to have ended. */
const REPLACING_REASONS = ['rollback', 'upgrade', 'boot'];
const ENDING_TYPES = ['vm.evicted', 'vm.failed', 'vm.deleted'];
/** The end of one generation and the start of the next may be timed by different hosts. */
const CLOCK_SLACK_MS = 5000;

export const NumberedEvent = z.object({
  uid: z.string().nullable(),
  name: z.string(),
  sequence: z.int(),
  type: z.string(),
  time: z.string(),
  reason: z.string().nullable(),
  generation: z.int().nullable(),
  token: z.string().nullable(),
});
export type NumberedEvent = z.infer<typeof NumberedEvent>;

export type Fault = [kind: 'gap' | 'duplicate' | 'overlap', message: string];

export class HistoryChecker {
  #lastSequence = 0;
  #latestGeneration: { counter: number; token: string | null; endedAt?: string } | undefined;
  /** True if events are missing since the latest restore. Faults that the missing events could explain are not reported. */
  #hasGap = false;

  /** Call this with each of the VM's events, in the order of their sequences. */
  *check(event: NumberedEvent): Generator<Fault> {
    const from = this.#lastSequence + 1;
    const to = event.sequence - 1;
    if (event.sequence < from) yield ['duplicate', `Two events have the sequence ${event.sequence}.`];
    if (to >= from) {
      this.#hasGap = true;
      yield ['gap', to === from ? `Event ${from} is missing.` : `Events ${from} to ${to} are missing.`];
    }
    this.#lastSequence = event.sequence;
    yield* event.type === 'vm.restored' ? this.#checkRestore(event) : this.#checkOther(event);
  }

  *#checkRestore({ generation, token, reason, time, sequence }: NumberedEvent): Generator<Fault> {
    const before = this.#latestGeneration;
    const counter = generation ?? 0;
    const began = `Generation ${counter} began (event ${sequence})`;
    if (before && counter <= before.counter)
      yield ['overlap', `${began} although generation ${before.counter} had begun already.`];
    else if (before?.endedAt && Date.parse(before.endedAt) - Date.parse(time) > CLOCK_SLACK_MS)
      yield ['overlap', `${began} at ${time}, and generation ${before.counter} ran until ${before.endedAt}.`];
    else if (before && !before.endedAt && !this.#hasGap && !REPLACING_REASONS.includes(reason ?? ''))
      yield ['overlap', `${began} while generation ${before.counter} was running.`];
    else if (!this.#hasGap && counter > (before?.counter ?? 0) + 1)
      yield ['gap', `${began}, and generation ${counter - 1} never did.`];
    this.#latestGeneration = { counter, token };
    this.#hasGap = false;
  }

  *#checkOther({ generation, token, type, time, sequence }: NumberedEvent): Generator<Fault> {
    const latest = this.#latestGeneration;
    if (!latest) return;
    const isOtherGeneration = generation !== null && token !== latest.token;
    if (isOtherGeneration && !(this.#hasGap && generation > latest.counter)) {
      const which =
        generation === latest.counter ? `Another generation ${generation}` : `Generation ${generation}`;
      const message = `${which} acted (${type}, event ${sequence}) after generation ${latest.counter} had begun.`;
      yield ['overlap', message];
    }
    if (!isOtherGeneration && ENDING_TYPES.includes(type)) latest.endedAt ??= time;
  }
}
