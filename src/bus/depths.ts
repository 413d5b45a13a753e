import type { Bus } from './bus.js';
import { STREAM } from './streams.js';

/** How many messages each queue holds. The inbox's count has the answered ones that no stored snapshot has yet. */
export async function readDepths(bus: Bus): Promise<Record<string, number>> {
  const read = async (queue: 'commands' | 'control' | 'inbox' | 'dead'): Promise<[string, number]> => {
    const { messages } = (await bus.call(() => bus.jsm.streams.info(STREAM[queue]))).state;
    // A dead letter is two messages.
    return [queue, queue === 'dead' ? Math.ceil(messages / 2) : messages];
  };
  return Object.fromEntries(await Promise.all((['commands', 'control', 'inbox', 'dead'] as const).map(read)));
}
