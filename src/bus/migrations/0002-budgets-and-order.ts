import type { Bus } from '../bus.js';
import { orderQueuedCommands } from './0002-queued-commands.js';
import { recordOptionSources, removeOptionsOfDeleted, removeUnusedNames } from './0002-records.js';
import type { Migration } from './migration.js';
import { reshapeStreams } from './reshape-streams.js';
import { STREAMS_OF_VERSION_1 } from './streams-of-version-1.js';

/** They run in this order, once the streams have their new definitions. Each must be safe to repeat. */
const DATA_STEPS: ((bus: Bus) => Promise<void>)[] = [
  orderQueuedCommands,
  recordOptionSources,
  removeOptionsOfDeleted,
  removeUnusedNames,
];

export const budgetsAndOrder: Migration = {
  version: 2,
  summary: "Store each VM's commands in order with its messages, and give the streams their new limits",
  async run(bus, { replicas }) {
    await reshapeStreams(bus, STREAMS_OF_VERSION_1, replicas);
    for (const step of DATA_STEPS) await step(bus);
  },
};
