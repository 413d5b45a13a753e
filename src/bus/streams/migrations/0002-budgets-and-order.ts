import { LIMITS } from '../../../../schemas/limits.js';
import type { Bus } from '../../bus.js';
import { STREAM } from '../definitions.js';
import { recordFormerSecrets } from './0002-former-secrets.js';
import { orderQueuedCommands } from './0002-queued-commands.js';
import {
  recordOptionSources,
  recordUsedIds,
  removeOptionsOfDeleted,
  removeUnusedNames,
} from './0002-records.js';
import { raiseByteLimit, reshapeStreams } from './reshape-streams.js';
import { STREAMS_OF_VERSION_1 } from './streams-of-version-1.js';

/** An upper bound on how much a command grows when it is queued with its cause and its order. */
const ENTRY_OVERHEAD_BYTES = 512;

export const budgetsAndOrder = {
  version: 2,
  summary: "Store each VM's commands in order with its messages, and give the streams their new limits",
  /** The order of these steps matters, and each must be safe to repeat. */
  async run(bus: Bus, replicas: number | undefined): Promise<void> {
    await reshapeStreams(bus, STREAMS_OF_VERSION_1, replicas);
    await makeRoomForCommands(bus);
    await orderQueuedCommands(bus);
    await recordOptionSources(bus);
    await recordFormerSecrets(bus);
    await removeOptionsOfDeleted(bus);
    await removeUnusedNames(bus);
    await recordUsedIds(bus);
  },
};

/** Raises the control stream's limit if need be: version 1 could fill it, and each queued command is written anew. */
async function makeRoomForCommands(bus: Bus): Promise<void> {
  const [{ state: control }, { state: commands }] = await bus.call(() =>
    Promise.all([bus.jsm.streams.info(STREAM.control), bus.jsm.streams.info(STREAM.commands)]),
  );
  const growthBytes = (control.messages + commands.messages) * ENTRY_OVERHEAD_BYTES;
  await raiseByteLimit(bus, STREAM.control, commands.bytes + growthBytes + LIMITS.messageBytes);
}
