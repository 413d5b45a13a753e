// OLD-API
import { EventEmitter, once } from 'node:events';
import type { Connection } from '../connection/connection.js';
import { eachMessage, type Message } from './messages.js';

/** What is published during an outage is heard by nobody, so the stream is asked this often anyway. */
const POLL_MS = 1000;

/** Reads a stored subject in order and without a consumer, until `until` has settled and all before that is read. */
export async function follow<T>(
  bus: Connection,
  { stream, subject, until }: { stream: string; subject: string; until: Promise<T> },
  onMessage: (message: Message) => unknown,
): Promise<T> {
  const bell = new EventEmitter();
  const state = { heard: 0, isOver: false };
  const ring = (): void => void bell.emit('ring');
  const end = (): void => {
    state.isOver = true;
    ring();
  };
  until.then(end, end);
  const subscription = bus.nc.subscribe(subject, {
    callback: () => {
      state.heard++;
      ring();
    },
  });
  try {
    for (let seq = 0; ;) {
      const { isOver, heard } = state;
      for await (const message of eachMessage(bus, stream, subject, seq)) {
        seq = message.position.seq + 1;
        await onMessage(message);
      }
      if (isOver) return await until;
      if (state.heard === heard && !state.isOver)
        await once(bell, 'ring', { signal: AbortSignal.timeout(POLL_MS) }).catch(() => undefined);
    }
  } finally {
    subscription.unsubscribe();
  }
}
