// Answers "who did what" without a sync: it reads the audit copy, and then the bus's events that the copy lacks.
import { LRUCache } from 'lru-cache';
import type { CloudEvent } from '../../schemas/events/events.js';
import { isFrom } from '../../schemas/events/sender-filter.js';
import { isAboutVm } from '../../schemas/events/subject.js';
import { type EventOptions, parseEventFilters } from '../client/events.js';
import type { Torpor } from '../client/index.js';
import type { Position } from './copy.js';
import type { CopyReader } from './reader.js';

/** The bus stores a repeat soon after the first, so only this many ids are remembered. */
const REMEMBERED_IDS = 100_000;

export type Question = Pick<EventOptions, 'vm' | 'sender' | 'type' | 'since' | 'until' | 'signal'>;

/** Why an answer may be incomplete. It is filled in as the events are read. */
export interface Doubts {
  /** How many events have no sender, and so cannot be matched with one. */
  unattributed: number;
  /** How many events only claim to be from the sender. */
  claimed: number;
  /** How many losses and conflicts the copy has recorded. */
  incidents: number;
  /** The sequences that the bus has dropped and that the copy lacks. */
  dropped?: { from: number; to: number };
  /** The bus's stream is not the one that was copied. */
  isOtherStream?: true;
}

type Client = Pick<Torpor, 'storedEvents'>;

export class Trail {
  readonly doubts: Doubts = { unattributed: 0, claimed: 0, incidents: 0 };

  constructor(
    private readonly question: Question,
    private readonly sources: { copy: CopyReader | undefined; client: Client | undefined },
  ) {}

  /** Yields each event once, in the order of the bus. */
  async *events(): AsyncGenerator<CloudEvent> {
    const { vm, signal } = this.question;
    for await (const event of this.#matches()) {
      if (signal?.aborted) return;
      if (vm === undefined || isAboutVm(event)) yield event;
    }
  }

  async *#matches(): AsyncGenerator<CloudEvent> {
    const { copy, client } = this.sources;
    const filters = parseEventFilters(this.question);
    if (copy) {
      Object.assign(this.doubts, copy.doubtsAbout(filters));
      yield* copy.events(filters);
    }
    if (!client) return;
    const { sender } = filters;
    const seen = new LRUCache<string, true>({ max: REMEMBERED_IDS });
    const after = await this.#startAfter(client, copy?.position ?? { seq: 0, id: null });
    // The sender is matched here, so that the events that leave a doubt are counted too.
    for await (const { event } of client.storedEvents({ ...this.question, sender: undefined, after })) {
      if (seen.has(event.id) || copy?.has(event.id)) continue;
      seen.set(event.id, true);
      const [type, id] = event.authclaimed?.split(' ') ?? [];
      if (!sender || isFrom(event, sender)) yield event;
      else if (event.authtype === undefined) this.doubts.unattributed++;
      else if (isFrom({ ...event, authtype: type, authid: id }, sender)) this.doubts.claimed++;
    }
  }

  /** The copy's position holds only if the bus still has the same event there, or has dropped it. */
  async #startAfter(client: Client, { seq, id }: Position): Promise<number> {
    let span = { firstSeq: 0, lastSeq: 0 };
    let isSame = true;
    const reading = client.storedEvents({ after: Math.max(seq - 1, 0), onStream: (now) => (span = now) });
    for await (const first of reading) {
      isSame = id === null || first.seq !== seq || first.event.id === id;
      break;
    }
    if (!isSame || span.lastSeq < seq) this.doubts.isOtherStream = true;
    const after = this.doubts.isOtherStream ? 0 : seq;
    if (span.firstSeq > after + 1) this.doubts.dropped = { from: after + 1, to: span.firstSeq - 1 };
    return after;
  }
}
