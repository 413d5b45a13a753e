// Frees what a deleted VM had on the bus besides its record. A write that a lost host had already sent can arrive after
// that, and no compare-and-set refuses it, so a wake-up makes some host free the same data once more.
import type { DeletedRecord } from '../../../schemas/records/agent.js';
import type { Bus } from '../../../src/bus/bus.js';
import { append, deleteMessage, eachMessage, encodeJson } from '../../../src/bus/storage/messages.js';
import { STREAM } from '../../../src/bus/streams/definitions.js';
import { subjects } from '../../../src/bus/streams/subjects.js';

/** By default nats-server closes a silent connection within 6 minutes, and nothing can arrive on it afterwards. */
const LATE_WRITE_MS = 600_000;

/** Frees the VM's own effects, signals, waits and log. Its family's effects stay, as a snapshot may be forked later. */
export async function freeVmData(bus: Bus, uid: string): Promise<void> {
  const free = async (stream: string, filter: string): Promise<void> => {
    for await (const { position } of eachMessage(bus, stream, filter))
      await deleteMessage(bus, stream, position.seq);
  };
  await Promise.all([
    free(STREAM.effects, `${subjects.effects('vm', uid)}*`),
    free(STREAM.signals, subjects.signals(uid)),
    free(STREAM.signals, subjects.waits(uid)),
    free(STREAM.logs, subjects.log(uid)),
  ]);
}

export async function scheduleSecondCleanup(
  bus: Bus,
  deleted: Pick<DeletedRecord, 'name' | 'uid' | 'family'>,
): Promise<void> {
  const wakeUp: DeletedRecord = { format: 1, ...deleted, atMs: Date.now() + LATE_WRITE_MS };
  await append(bus, subjects.deleted, encodeJson(wakeUp), [], `deleted-${deleted.uid}`);
}
export { freeVmData as freeOwnSubjects }; // SHIM
export { scheduleSecondCleanup as leaveDeletedAlarm }; // SHIM
