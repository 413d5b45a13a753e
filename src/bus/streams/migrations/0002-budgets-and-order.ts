import { LIMITS } from '../../../../schemas/limits.js';
import type { Bus } from '../../bus.js';
import { STREAM } from '../definitions.js';
import { recordFormerSecrets } from './0002-former-secrets.js';
import { orderQueuedCommands } from './0002-queued-commands.js';
import { recordOptionSources, removeOptionsOfDeleted, removeUnusedNames } from './0002-records.js';
import { recordUsedIds } from './0002-used-ids.js';
import type { Migration } from './migration.js';
import { makeRoom, reshapeStreams } from './reshape-streams.js';
import { STREAMS_OF_VERSION_1 } from './streams-of-version-1.js';

/** An upper bound on how much a command grows when it is queued with its cause and its order. */
const ENTRY_OVERHEAD_BYTES = 512;

/** These steps run in this order, once the streams have their new definitions. Each must be safe to repeat. */
const DATA_STEPS: ((bus: Bus) => Promise<void>)[] = [
  makeRoomForCommands,
  orderQueuedCommands,
  recordOptionSources,
  recordFormerSecrets,
  removeOptionsOfDeleted,
  removeUnusedNames,
  recordUsedIds,
];

export const budgetsAndOrder: Migration = {
  version: 2,
  summary: "Store each VM's commands in order with its messages, and give the streams their new limits",
  async run(bus, { replicas }) {
    await reshapeStreams(bus, STREAMS_OF_VERSION_1, replicas);
    for (const step of DATA_STEPS) await step(bus);
  },
};

/** In version 1 one VM could fill the control stream. Every queued command is about to be written to it anew. */
async function makeRoomForCommands(bus: Bus): Promise<void> {
  const [{ state: control }, { state: commands }] = await bus.call(() =>
    Promise.all([bus.jsm.streams.info(STREAM.control), bus.jsm.streams.info(STREAM.commands)]),
  );
  const growthBytes = (control.messages + commands.messages) * ENTRY_OVERHEAD_BYTES;
  await makeRoom(bus, STREAM.control, commands.bytes + growthBytes + LIMITS.messageBytes);
}
