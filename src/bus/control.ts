import { TorporError } from '../../schemas/errors.js';
import { LIMITS } from '../../schemas/limits.js';
import { positionKey } from '../../schemas/position.js';
import type { ControlEntry } from '../../schemas/records.js';
import { type Bus, isJetStreamError } from './bus.js';
import { encodeJson } from './messages.js';
import { subjects } from './subjects.js';

/** Appends a checked command to its VM's control lane. A second copy is skipped by its position. */
export async function appendCommand(bus: Bus, entry: ControlEntry): Promise<void> {
  const { vm } = entry.command.body;
  await bus.call(() =>
    bus.js
      .publish(subjects.control(vm), encodeJson(entry), { msgID: positionKey(entry.cause.position) })
      .catch((error: unknown) => {
        // Waiting for room would hold up every other VM's commands.
        if (!isJetStreamError(error, 'storeFailed')) throw error;
        const limit = `A VM queues at most ${LIMITS.queuedCommands}`;
        throw new TorporError(
          'queue_full',
          `The command for ${vm} was not queued (${error.message}). ${limit}: try again later.`,
        );
      }),
  );
}
