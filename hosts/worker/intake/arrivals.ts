// An arrival is the bus's notice, to any one host, that something was stored in a VM's inbox or control lane.
import pMap from 'p-map';
import { TorporError } from '../../../schemas/errors.js';
import { isName, UNREADABLE_NAME } from '../../../schemas/values/names.js';
import { quote } from '../../../schemas/parsing/parse.js';
import { ensureConsumers, lostTailWarning } from '../../../src/bus/streams/consumers.js';
import type { Message } from '../../../src/bus/stored.js';
import type { Dispatcher } from './dispatcher.js';
import { refuseMessage } from './refuse-message.js';
import type { Services } from '../services.js';

const RECOVERY_CONCURRENCY = 32;
/** An arrival that is ahead of its stream's leader comes again after this long. */
const LEADER_LAG_MS = 20;

type Lane = 'inbox' | 'control';

interface ArrivalDeps extends Pick<Services, 'bus' | 'hostId' | 'intake' | 'log'> {
  dispatcher: Pick<Dispatcher, 'ensureOwner'>;
}

/**
 * Takes a command, finds the VM an owner, or discards what has an invalid name. Returns whether to acknowledge, or for
 * how many milliseconds the bus should hold the arrival back.
 */
export async function onArrival(deps: ArrivalDeps, lane: Lane, arrival: Message): Promise<boolean | number> {
  const { bus, dispatcher, intake } = deps;
  const { seq } = arrival.position;
  // In a cluster, an arrival can come from a replica that stored the message before the leader did. The owner reads from
  // the leader, so it would find its lane empty, and nothing would make it look again.
  if (bus.isCluster && (await bus[lane].lastSeq()) < seq) return LEADER_LAG_MS;
  const name = bus[lane].nameOf(arrival);
  // Commands share the inbox's stream, but are in no VM's lane yet.
  if (name === undefined) return intake.takeAt(seq).then(() => true);
  if (isName(name)) return dispatcher.ensureOwner(name, { isForMessage: lane === 'inbox' });
  // An arrival has only the headers, so the whole message must be read.
  const message = await bus[lane].get(seq);
  if (!message) return true;
  const text = `${quote(name)} is not a VM's name. Use 1 to 63 letters, digits, "_" or "-".`;
  const error = new TorporError('invalid_request', text);
  await (lane === 'inbox' ? refuseMessage(bus, UNREADABLE_NAME, message, error) : bus.control.delete(seq));
  return true;
}

/** Call at the start and after an outage. Resumes this host's VMs, and any lane whose arrival the bus may have lost. */
export async function recoverArrivals({ bus, dispatcher, hostId, intake, log }: ArrivalDeps): Promise<void> {
  for (const stream of await ensureConsumers(bus)) log.error({ stream }, lostTailWarning(stream));
  await intake.takeAll();
  const lists = [await bus.owners.vmsOf(hostId), await bus.control.names(), await bus.inbox.names()];
  const names = [...new Set(lists.flat())].filter(isName);
  const ensureOwner = (vm: string): Promise<unknown> =>
    dispatcher.ensureOwner(vm).catch((err: unknown) => log.error({ err, vm }, 'A VM could not be taken up.'));
  await pMap(names, ensureOwner, { concurrency: RECOVERY_CONCURRENCY });
}
