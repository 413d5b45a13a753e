// The one door for commands. Each is checked and put in its VM's control lane, or refused with a result.
import { type TorporError, toTorporError } from '../../schemas/errors.js';
import { isSamePosition } from '../../schemas/position.js';
import type { Cause } from '../../schemas/records.js';
import { Snapshot } from '../../schemas/views.js';
import type { Bus } from '../../src/bus/bus.js';
import { appendCommand } from '../../src/bus/control.js';
import { publishEvent } from '../../src/bus/events.js';
import { causeOf, type Message } from '../../src/bus/messages.js';
import { Outcome } from '../../src/bus/outcomes.js';
import { snapshotTable } from '../../src/bus/table.js';
import { notice, rejection } from '../../src/lifecycle/change.js';
import { unknownSnapshot } from './origins.js';
import { readCommand } from './read-command.js';
import type { Services } from './services.js';

export async function takeCommand({ bus, step }: Services, message: Message): Promise<void> {
  const { hasInvalidId, ...cause } = causeOf(message);
  const reading = readCommand(message, hasInvalidId);
  const outcome = new Outcome(bus, 'result', reading.name, cause);
  const reject = async (error: TorporError): Promise<void> => {
    if (await outcome.repeatIfSettled()) return;
    await publishEvent(bus, rejection(message.subject.slice(0, 80), reading.name, cause, error.toJSON()));
    await outcome.settleJson({ ok: false, error: error.toJSON() });
  };
  if ('error' in reading) return reject(reading.error);

  const { command } = reading;
  try {
    if (command.subject !== 'snapshot.delete') {
      await appendCommand(bus, { format: 1, cause, command });
      await step('intake:appended', reading.name);
    } else if (!(await outcome.repeatIfSettled())) {
      await outcome.settleJson({ ok: true, snapshot: await deleteSnapshot(bus, reading.name, cause) });
    }
  } catch (error) {
    if (bus.closed.aborted) throw error;
    // Anything else would fail again, and hold up every command behind it.
    await reject(toTorporError(error));
  }
}

/** Only the name goes. VMs that stand on the snapshot know it by its digest. */
async function deleteSnapshot(bus: Bus, name: string, cause: Cause): Promise<Snapshot> {
  const snapshots = snapshotTable(bus);
  for (;;) {
    const record = await snapshots.get(name);
    const deletedBy = record?.value.deletedBy;
    if (!record || (deletedBy && !isSamePosition(deletedBy, cause.position))) throw unknownSnapshot(name);
    if (deletedBy) {
      const data = { snapshot: name, digest: record.value.digest };
      await publishEvent(bus, notice({ kind: 'snapshot.deleted', data }, name, cause));
      return Snapshot.parse(record.value);
    }
    await snapshots.put(name, { ...record.value, deletedBy: cause.position }, record.revision);
  }
}
