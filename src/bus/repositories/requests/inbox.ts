import pLimit from 'p-limit';
import { SMALL_MESSAGE_BYTES } from '../../../../schemas/budgets.js';
import { LIMITS } from '../../../../schemas/limits.js';
import type { HeaderList } from '../../../../schemas/values/headers.js';
import type { Stream } from '../../storage/stream.js';
import { Queue } from '../../storage/queue.js';
import { submit } from '../../storage/submit.js';
import { PREFIX, subjects } from '../../streams/subjects.js';
import type { Backlog } from './backlog.js';
import { InboxLane, type InboxLaneDeps } from './inbox-lane.js';

/** A client sends at most this many large messages at once, as all could pass the budget check before any is counted. */
const LARGE_AT_ONCE = 8;

/** The messages that wait for each VM's agent. */
export class Inbox extends Queue {
  readonly #limitLarge = pLimit(LARGE_AT_ONCE);

  constructor(
    stream: Stream,
    private readonly deps: InboxLaneDeps & { backlog: Backlog },
  ) {
    super(stream, PREFIX.inbox);
  }

  /** Opens a VM's messages for its owner to read. */
  lane(vm: string): InboxLane {
    return new InboxLane(this.stream, this.deps, vm);
  }

  /** Returns its sequence once the bus has stored the whole message. A large one is refused if the VM is over its budget. */
  send(vm: string, data: Uint8Array, headers: HeaderList, signal?: AbortSignal): Promise<number> {
    if (data.length <= SMALL_MESSAGE_BYTES)
      return submit(this.stream.bus, subjects.inbox(vm), data, headers, signal);
    return this.#limitLarge(async () => {
      await this.deps.backlog.assertRoom(vm);
      return this.sendOverBudget(vm, data, headers, signal);
    });
  }

  /** Skips the budget, for a host's own small message or a resent dead letter, whose bytes may be what has used it up. */
  async sendOverBudget(
    vm: string,
    data: Uint8Array,
    headers: HeaderList,
    signal?: AbortSignal,
  ): Promise<number> {
    // NATS's limit includes the headers, so a body is sent whole only if it leaves ample space for them.
    if (data.length <= LIMITS.messageBytes - 2 * LIMITS.messageHeaderBytes)
      return submit(this.stream.bus, subjects.inbox(vm), data, headers, signal);
    const partsHeader = await this.deps.parts.store(vm, data, signal);
    return submit(this.stream.bus, subjects.inbox(vm), new Uint8Array(), [partsHeader, ...headers], signal);
  }
}
