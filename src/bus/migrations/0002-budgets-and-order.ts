import type { Bus } from '../bus.js';
import type { Migration } from './migration.js';
import { reshapeStreams } from './reshape-streams.js';
import { STREAMS_OF_VERSION_1 } from './streams-of-version-1.js';

/** They run in this order, once the streams have their new definitions. Each must be safe to repeat. */
const DATA_STEPS: ((bus: Bus) => Promise<void>)[] = [];

export const budgetsAndOrder: Migration = {
  version: 2,
  summary: "Store each VM's commands in order with its messages, and give the streams their new limits",
  async run(bus, { replicas }) {
    await reshapeStreams(bus, STREAMS_OF_VERSION_1, replicas);
    for (const step of DATA_STEPS) await step(bus);
  },
};
