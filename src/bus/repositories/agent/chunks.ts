import { EventEmitter, once } from 'node:events';
import { StreamBudget } from '../../storage/budget.js';
import type { Stream } from '../../storage/stream.js';
import type { Content } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';

/** A subscription misses what is published during an outage, so the stream is also read this often. */
const POLL_MS = 1000;

/** Stores a chunk of the reply to `messageId`. A repeat with the same `chunkId` is stored once. */
export type ChunkWriter = (messageId: string, chunk: Content, chunkId: string) => Promise<void>;

/** The pieces that an agent streams ahead of its reply to a message. */
export class Chunks {
  constructor(private readonly stream: Stream) {}

  /** The VM's owner should keep one writer. Over the VM's budget, each write removes the oldest chunks. */
  writer(vm: string): ChunkWriter {
    const budget = new StreamBudget(this.stream.bus, 'chunks', subjects.chunks(vm));
    return (messageId, { data, headers }, chunkId) =>
      budget.appendOverOldest(subjects.chunk(vm, messageId), data, headers, chunkId);
  }

  /** Passes on a message's chunks in order. Once `until` settles, it reads the rest and returns the value of `until`. */
  async follow<T>(
    vm: string,
    messageId: string,
    until: Promise<T>,
    onChunk: (chunk: Content) => unknown,
  ): Promise<T> {
    const subject = subjects.chunk(vm, messageId);
    const emitter = new EventEmitter();
    const state = { changes: 0, isOver: false };
    const notify = (): void => {
      state.changes++;
      emitter.emit('change');
    };
    const end = (): void => {
      state.isOver = true;
      notify();
    };
    until.then(end, end);
    const subscription = this.stream.bus.nc.subscribe(subject, { callback: notify });
    try {
      for (let seq = 0; ;) {
        const { isOver, changes } = state;
        for await (const message of this.stream.each(subject, seq)) {
          seq = message.position.seq + 1;
          await onChunk(message);
        }
        if (isOver) return await until;
        if (state.changes === changes)
          await once(emitter, 'change', { signal: AbortSignal.timeout(POLL_MS) }).catch(() => undefined);
      }
    } finally {
      subscription.unsubscribe();
    }
  }
}
