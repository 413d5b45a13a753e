import { BUDGETS, SMALL_MESSAGE_BYTES } from '../../../schemas/budgets.js';
import { MIB } from '../../../schemas/limits.js';
import { isName } from '../../../schemas/values/names.js';
import { isAfter, START } from '../../../schemas/records/position.js';
import { inboxFull, type MessageSize } from '../../../src/bus/repositories/requests/backlog.js';
import type { Message } from '../../../src/bus/stored.js';
import { refuseMessage } from './refuse-message.js';
import type { Services } from '../services.js';

/** On average, a VM's backlog is measured once for every this many bytes that it is sent. */
const SAMPLE_BYTES = 2 * MIB;
/** A message with fewer unanswered ones ahead of it may be about to start, and is never refused. */
const MIN_AHEAD = 8;

/**
 * Limits the bytes that each VM has waiting in messages and their parts. A VM that is over budget is marked, and
 * Torpor's clients then send it no large message. Other clients' messages are refused here with an error reply, once
 * a second budget's worth has arrived since the mark and the stream is half full.
 */
export class InboxBudgets {
  /** The VMs that are being measured, and for each whether more has arrived since that began. */
  readonly #measuring = new Map<string, boolean>();

  constructor(private readonly deps: Pick<Services, 'bus' | 'log'>) {}

  /** Call for each arrival of a message or a part. Sampling at random avoids a counter for each VM. */
  note(arrival: Message): void {
    const { vm, bytes } = this.deps.bus.backlog.describeArrival(arrival);
    if (bytes > SMALL_MESSAGE_BYTES && isName(vm) && Math.random() < bytes / SAMPLE_BYTES)
      void this.#review(vm);
  }

  /** Takes the mark off each VM that is within its budget again. */
  async reviewMarked(): Promise<void> {
    for (const vm of await this.deps.bus.backlog.marks.names()) await this.#review(vm);
  }

  async #review(vm: string): Promise<void> {
    const { bus, log } = this.deps;
    if (this.#measuring.has(vm)) return void this.#measuring.set(vm, true);
    try {
      do {
        this.#measuring.set(vm, false);
        await this.#enforce(vm);
      } while (this.#measuring.get(vm));
    } catch (error) {
      if (!bus.closed.aborted)
        log.warn({ err: error, vm }, "The size of the VM's inbox could not be checked.");
    } finally {
      this.#measuring.delete(vm);
    }
  }

  async #enforce(vm: string): Promise<void> {
    const { bus } = this.deps;
    const { marks } = bus.backlog;
    const [mark, messages, parts] = await Promise.all([
      marks.get(vm),
      bus.backlog.measure('inbox', vm),
      bus.backlog.measure('parts', vm),
    ]);
    const large = messages.filter(({ bytes }) => bytes > SMALL_MESSAGE_BYTES);
    if ([...large, ...parts].reduce((sum, { bytes }) => sum + bytes, 0) < BUDGETS.inbox)
      return mark && marks.remove(mark.revision);
    if (!mark) {
      const [inboxSeq, partsSeq] = await Promise.all([bus.inbox.lastSeq(), bus.parts.lastSeq()]);
      await marks.put(vm, { format: 1, inboxSeq, partsSeq }, 0);
      return;
    }

    const answered = (await bus.vms.get(vm))?.value.answered ?? START;
    // The newest message is never refused, because it must not be deleted first: see `deleteUnlessNewest`.
    const refusable = new Set(
      messages.filter(({ position }) => isAfter(position, answered)).slice(MIN_AHEAD, -1),
    );
    for (const excess of await this.#excess('inbox', large, mark.value.inboxSeq)) {
      const message = refusable.has(excess) && (await bus.inbox.get(excess.position.seq));
      if (message) await refuseMessage(bus, vm, message, inboxFull(vm));
    }
    // The message that needs a deleted part later gets an error that says so.
    for (const { position } of await this.#excess('parts', parts, mark.value.partsSeq))
      await bus.parts.delete(position.seq);
  }

  /** Returns what arrived since the mark beyond a second budget. Returns nothing unless the stream is half full. */
  async #excess(stream: 'inbox' | 'parts', sizes: MessageSize[], markSeq: number): Promise<MessageSize[]> {
    let bytesSinceMark = 0;
    const excess = sizes.filter(
      ({ position, bytes }) => position.seq > markSeq && (bytesSinceMark += bytes) > BUDGETS.inbox,
    );
    return excess.length > 0 && (await this.deps.bus[stream].isHalfFull()) ? excess : [];
  }
}
