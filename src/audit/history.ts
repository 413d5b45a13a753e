// What must hold between one numbered event of a VM and those before it.
import { z } from 'zod';

/** These start a generation in place of one that runs. Any other restore needs the one before to have ended. */
const REPLACING = ['rollback', 'upgrade', 'boot'];
const ENDINGS = ['vm.evicted', 'vm.failed', 'vm.deleted'];
/** The end of one generation and the start of the next may be timed by different hosts. */
const CLOCK_SLACK_MS = 5000;

export const Step = z.object({
  uid: z.string().nullable(),
  name: z.string(),
  sequence: z.int(),
  type: z.string(),
  time: z.string(),
  reason: z.string().nullable(),
  generation: z.int().nullable(),
  token: z.string().nullable(),
});
export type Step = z.infer<typeof Step>;

export type Fault = [kind: 'gap' | 'duplicate' | 'overlap', message: string];

export class History {
  #sequence = 0;
  #latest: { counter: number; token: string | null; endedAt?: string } | undefined;
  /** Events are missing since the latest restore, and would explain what else looks wrong. */
  #isBroken = false;

  /** Takes one VM's events in the order of their sequences. */
  *check(step: Step): Generator<Fault> {
    const [from, to] = [this.#sequence + 1, step.sequence - 1];
    if (step.sequence < from) yield ['duplicate', `Two events have the sequence ${step.sequence}.`];
    if (to >= from) {
      this.#isBroken = true;
      yield ['gap', to === from ? `Event ${from} is missing.` : `Events ${from} to ${to} are missing.`];
    }
    this.#sequence = step.sequence;
    yield* step.type === 'vm.restored' ? this.#checkRestore(step) : this.#checkOther(step);
  }

  *#checkRestore({ generation, token, reason, time, sequence }: Step): Generator<Fault> {
    const [before, counter] = [this.#latest, generation ?? 0];
    const began = `Generation ${counter} began (event ${sequence})`;
    if (before && counter <= before.counter)
      yield ['overlap', `${began} although generation ${before.counter} had begun already.`];
    else if (before?.endedAt && Date.parse(before.endedAt) - Date.parse(time) > CLOCK_SLACK_MS)
      yield ['overlap', `${began} at ${time}, and generation ${before.counter} ran until ${before.endedAt}.`];
    else if (before && !before.endedAt && !this.#isBroken && !REPLACING.includes(reason ?? ''))
      yield ['overlap', `${began} while generation ${before.counter} was running.`];
    else if (!this.#isBroken && counter > (before?.counter ?? 0) + 1)
      yield ['gap', `${began}, and generation ${counter - 1} never did.`];
    this.#latest = { counter, token };
    this.#isBroken = false;
  }

  *#checkOther({ generation, token, type, time, sequence }: Step): Generator<Fault> {
    const latest = this.#latest;
    if (!latest) return;
    const isOfAnother = generation !== null && token !== latest.token;
    if (isOfAnother && !(this.#isBroken && generation > latest.counter)) {
      const which =
        generation === latest.counter ? `Another generation ${generation}` : `Generation ${generation}`;
      yield [
        'overlap',
        `${which} acted (${type}, event ${sequence}) after generation ${latest.counter} had begun.`,
      ];
    }
    if (!isOfAnother && ENDINGS.includes(type)) latest.endedAt ??= time;
  }
}
