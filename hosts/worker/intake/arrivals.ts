// An arrival is the bus's notice, to any one host, that something was stored in a VM's inbox or control lane.
import pMap from 'p-map';
import { TorporError } from '../../../schemas/errors.js';
import { isName, UNREADABLE_NAME } from '../../../schemas/values/names.js';
import { quote } from '../../../schemas/parsing/parse.js';
import { ensureConsumers } from '../../../src/bus/streams/consumers.js';
import { deleteMessage, getMessage, type Message } from '../../../src/bus/storage/messages.js';
import { ownedBy } from '../../../src/bus/repositories/owners.js';
import { lostTail, STREAM, subjectsUnder } from '../../../src/bus/streams/definitions.js';
import { PREFIX } from '../../../src/bus/streams/subjects.js';
import type { Dispatcher } from './dispatcher.js';
import { refuseMessage } from './refuse-message.js';
import type { Services } from '../services.js';

const RECOVERY_CONCURRENCY = 32;

interface ArrivalDeps extends Pick<Services, 'bus' | 'hostId' | 'intake' | 'log'> {
  dispatcher: Pick<Dispatcher, 'ensureOwner'>;
}

/** Takes a command, or makes sure that the lane's VM has an owner. Returns whether to acknowledge the arrival. */
export async function onArrival(
  { bus, dispatcher, intake }: ArrivalDeps,
  lane: 'inbox' | 'control',
  { subject, position: { seq } }: Message,
): Promise<boolean> {
  if (!subject.startsWith(PREFIX[lane])) return intake.takeAt(seq).then(() => true);
  const name = subject.slice(PREFIX[lane].length);
  if (isName(name)) return dispatcher.ensureOwner(name);
  // An arrival has only the headers, so the whole message must be read.
  const message = await getMessage(bus, STREAM[lane], { seq });
  if (!message) return true;
  const text = `${quote(name)} is not a VM's name. Use 1 to 63 letters, digits, "_" or "-".`;
  if (lane === 'inbox')
    await refuseMessage(bus, UNREADABLE_NAME, message, new TorporError('invalid_request', text));
  else await deleteMessage(bus, STREAM[lane], seq);
  return true;
}

/** Call at the start and after an outage. Resumes this host's VMs, and any lane whose arrival the bus may have lost. */
export async function recoverArrivals({ bus, dispatcher, hostId, intake, log }: ArrivalDeps): Promise<void> {
  for (const stream of await ensureConsumers(bus)) log.error({ stream }, lostTail(stream));
  await intake.takeAll();
  const lists = [
    await ownedBy(bus, hostId),
    await subjectsUnder(bus, STREAM.control, PREFIX.control),
    await subjectsUnder(bus, STREAM.inbox, PREFIX.inbox),
  ];
  const names = [...new Set(lists.flat())].filter(isName);
  const ensureOwner = (vm: string): Promise<unknown> =>
    dispatcher.ensureOwner(vm).catch((err: unknown) => log.error({ err, vm }, 'A VM could not be taken up.'));
  await pMap(names, ensureOwner, { concurrency: RECOVERY_CONCURRENCY });
}
