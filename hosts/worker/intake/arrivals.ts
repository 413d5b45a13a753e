import { AlarmRecord, DeletedRecord, ExpiryRecord } from '../../../schemas/records/agent.js';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { isName, UNREADABLE_NAME } from '../../../schemas/values/names.js';
import { parseStored, quote } from '../../../schemas/parsing/parse.js';
import type { Bus } from '../../../src/bus/bus.js';
import { ensureConsumers } from '../../../src/bus/streams/consumers.js';
import { deleteMessage, getMessage, type Message } from '../../../src/bus/storage/messages.js';
import { ownedBy } from '../../../src/bus/repositories/owners.js';
import { lostTail, STREAM, subjectsUnder } from '../../../src/bus/streams/definitions.js';
import { PREFIX, subjects } from '../../../src/bus/streams/subjects.js';
import { vmTable } from '../../../src/bus/storage/table.js';
import { freeOwnSubjects } from '../cleanup/deleted-vm.js';
import type { Dispatcher } from './dispatcher.js';
import { freeFamilyIfGone } from '../cleanup/family.js';
import { deleteIfUnforked } from '../cleanup/fork-snapshot.js';
import { refuseMessage } from './refuse-message.js';
import type { Services } from '../services.js';
import { expireSnapshot } from '../cleanup/snapshot-deletion.js';

const SWEEP_AT_ONCE = 32;
/** An alarm is looked at this often, and dropped if it has become void. */
const ALARM_REVIEW_MS = 6 * 3_600_000;

/** Takes a command, or gets some host to drain the lane of a message. True once the arrival may be acknowledged. */
export async function onArrival(
  { bus, intake }: Services,
  dispatcher: Dispatcher,
  lane: 'inbox' | 'control',
  { subject, position: { seq } }: Message,
): Promise<boolean> {
  if (!subject.startsWith(PREFIX[lane])) return intake.takeAt(seq).then(() => true);
  const name = subject.slice(PREFIX[lane].length);
  if (isName(name)) return dispatcher.attend(name);
  // The arrival has only the headers.
  const message = await getMessage(bus, STREAM[lane], { seq });
  if (!message) return true;
  const text = `${quote(name)} is not a VM's name. Use 1 to 63 letters, digits, "_" or "-".`;
  if (lane === 'inbox')
    await refuseMessage(bus, UNREADABLE_NAME, message, new TorporError('invalid_request', text));
  else await deleteMessage(bus, STREAM[lane], seq);
  return true;
}

/** True once the alarm may be acknowledged, or else how long the bus should keep it back. */
export async function onAlarm(
  bus: Bus,
  dispatcher: Dispatcher,
  { subject, data }: Message,
): Promise<boolean | number> {
  let alarm: AlarmRecord | ExpiryRecord | DeletedRecord;
  try {
    if (subject === subjects.expiry) alarm = parseStored(ExpiryRecord, data, 'expiry');
    else if (subject === subjects.deleted) alarm = parseStored(DeletedRecord, data, 'alarm of a deleted VM');
    else alarm = parseStored(AlarmRecord, data, 'alarm');
  } catch (error) {
    return !hasCode(error, 'incompatible');
  }
  if ('vm' in alarm && ((await vmTable(bus).get(alarm.vm))?.value.epoch ?? Infinity) > alarm.epoch)
    return true;
  const leftMs = Math.ceil(alarm.atMs - Date.now());
  if (leftMs > 0) return Math.min(leftMs, ALARM_REVIEW_MS);
  if ('vm' in alarm) return dispatcher.attend(alarm.vm);
  if ('uid' in alarm) {
    await freeOwnSubjects(bus, alarm.uid);
    await freeFamilyIfGone(bus, { vm: alarm.name, uid: alarm.uid, family: alarm.family });
  } else {
    await (alarm.ifUnforked ? deleteIfUnforked(bus, alarm.snapshot) : expireSnapshot(bus, alarm));
  }
  return true;
}

/** At the start and after an outage: takes up this host's VMs, and any lane whose arrival the bus may have lost. */
export async function sweep({ bus, hostId, intake, log }: Services, dispatcher: Dispatcher): Promise<void> {
  for (const stream of await ensureConsumers(bus)) {
    log.error({ stream }, lostTail(stream));
  }
  await intake.takeAll();
  const lists = [
    await ownedBy(bus, hostId),
    await subjectsUnder(bus, STREAM.control, PREFIX.control),
    await subjectsUnder(bus, STREAM.inbox, PREFIX.inbox),
  ];
  const names = [...new Set(lists.flat())].filter(isName);
  while (names.length > 0) {
    const attend = (vm: string): Promise<unknown> =>
      dispatcher.attend(vm).catch((error: unknown) => {
        log.error({ err: error, vm }, 'A VM could not be taken up.');
      });
    await Promise.all(names.splice(0, SWEEP_AT_ONCE).map(attend));
  }
}
