// OLD-API
// A VM's control lane: its checked commands, until they are applied.
import { BUDGETS, MESSAGE_OVERHEAD_BYTES } from '../../../schemas/budgets.js';
import { TorporError } from '../../../schemas/errors.js';
import { type HeaderList, headerValue } from '../../../schemas/values/headers.js';
import { LIMITS, MIB } from '../../../schemas/limits.js';
import { orderOf } from '../../../schemas/records/position.js';
import type { ControlEntry } from '../../../schemas/records/vm.js';
import type { Bus } from '../bus.js';
import { encodeJson, publishAfter } from '../storage/messages.js';
import { Share } from '../storage/share.js';
import { STREAM } from '../streams/definitions.js';
import { subjects } from '../streams/subjects.js';

/** The part of the stream that only deletes may use. */
const RESERVE = 1 / 8;
/** Each command counts for at least this much, which limits their number. */
const LEAST_BYTES = Math.floor(BUDGETS.control / LIMITS.queuedCommands);
/** On each entry: the latest place in the inbox's stream that any command in the lane came from. */
const NEWEST_HEADER = 'Torpor-Newest';

/**
 * Appends a command to its VM's lane, or throws `queue_full`. A delete is held to no budget. Nor is a command that is
 * older than one in the lane, as another host may have appended it already. The owner skips a second copy.
 */
export async function appendCommand(bus: Bus, entry: ControlEntry): Promise<void> {
  const { subject, body } = entry.command;
  const [lane, data, order] = [subjects.control(body.vm), encodeJson(entry), orderOf(entry.cause)];
  const bytes = Math.max(data.length, LEAST_BYTES) - MESSAGE_OVERHEAD_BYTES;
  for (let seq; seq === undefined;) {
    const share = new Share(bus, 'control', lane);
    const [last, isStreamFull] = await Promise.all([share.newest(), isDownToReserve(bus)]);
    const newest = Number(headerValue(last?.headers ?? [], NEWEST_HEADER) ?? -1);
    const isCounted = subject !== 'vm.delete' && order > newest;
    if (isCounted && (isStreamFull || !(await share.hasRoom(bytes)))) throw noRoom(body.vm, isStreamFull);
    const headers: HeaderList = [[NEWEST_HEADER, String(Math.max(newest, order))]];
    seq = await share.charge(bytes, (tally) =>
      publishAfter(bus, lane, data, [...headers, ...tally], last?.position.seq ?? 0, 'refuse'),
    );
  }
}

async function isDownToReserve(bus: Bus): Promise<boolean> {
  const { config, state } = await bus.call(() => bus.jsm.streams.info(STREAM.control));
  return config.max_bytes > 0 && state.bytes > config.max_bytes * (1 - RESERVE);
}

function noRoom(vm: string, isStreamFull: boolean): TorporError {
  const why = isStreamFull
    ? `the stream ${STREAM.control} is full. Try again later, or raise its limit`
    : `a VM queues at most ${LIMITS.queuedCommands} commands and ${BUDGETS.control / MIB} MiB. Wait for some to finish`;
  return new TorporError('queue_full', `The command for ${vm} was not queued: ${why}.`);
}
