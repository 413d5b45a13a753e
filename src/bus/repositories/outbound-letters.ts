// OLD-API
// Outbound deliveries that were given up on. Each is one message, so a crash cannot leave half of one.
import { TorporError } from '../../../schemas/errors.js';
import { GATEWAY_LIMITS, OutboundRecord } from '../../../schemas/records/gateway.js';
import { MIB } from '../../../schemas/limits.js';
import { isName, UNREADABLE_NAME } from '../../../schemas/values/names.js';
import { parseStored } from '../../../schemas/parsing/parse.js';
import type { Bus } from '../bus.js';
import { append, eachMessage, encodeJson, type Message, nextMessage } from '../storage/messages.js';
import { STREAM } from '../streams/definitions.js';
import { subjects } from '../streams/subjects.js';

const { letterBytesPerVm, letterOverheadBytes, letterShare } = GATEWAY_LIMITS;
const NEW_LINE = 0x0a;

export interface StoredLetter {
  record: OutboundRecord;
  body: Uint8Array;
  seq: number;
}

/** Rejects with `queue_full` if the VM's budget or the stream has no room. A repeat does nothing. */
export async function keepOutboundLetter(bus: Bus, record: OutboundRecord, body: Uint8Array): Promise<void> {
  // A subject ends in its letter's size, so one request tells what a VM uses.
  const bytes = body.length + letterOverheadBytes;
  const subject = subjects.outboundLetters(tokenOf(record.vm), record.letter, bytes);
  const { config, state } = await bus.call(() =>
    bus.jsm.streams.info(STREAM.gateway, { subjects_filter: subjects.outboundLetters(tokenOf(record.vm)) }),
  );
  const kept = Object.keys(state.subjects ?? {});
  if (kept.includes(subject)) return;
  const remedy = 'Resend or delete some with "torpor gateway letter".';
  if (kept.reduce((sum, each) => sum + Number(each.split('.').at(-1)), bytes) > letterBytesPerVm)
    throw new TorporError(
      'queue_full',
      `The dead outbound letters of ${record.vm} have reached ${letterBytesPerVm / MIB} MiB. ${remedy}`,
    );
  if (config.max_bytes > 0 && state.bytes + bytes > config.max_bytes * letterShare)
    throw new TorporError('queue_full', `${STREAM.gateway} has no room for more dead letters. ${remedy}`);
  const data = Buffer.concat([encodeJson(record), Buffer.of(NEW_LINE), body]);
  await append(bus, subject, data, []);
}

/** Oldest first. */
export async function* eachOutboundLetter(bus: Bus, vm: string | undefined): AsyncGenerator<StoredLetter> {
  const subject = subjects.outboundLetters(vm === undefined ? undefined : tokenOf(vm));
  for await (const message of eachMessage(bus, STREAM.gateway, subject)) yield toLetter(message);
}

export async function readOutboundLetter(bus: Bus, vm: string, letter: string): Promise<StoredLetter> {
  const message = await nextMessage(bus, STREAM.gateway, subjects.outboundLetters(tokenOf(vm), letter), 0);
  if (message) return toLetter(message);
  throw new TorporError(
    'not_found',
    `${vm} has no dead outbound letter ${letter}. List them with "torpor gateway letter ls".`,
  );
}

/** An event's subject can be any text. */
function tokenOf(vm: string): string {
  return isName(vm) ? vm : UNREADABLE_NAME;
}

function toLetter({ data, position }: Message): StoredLetter {
  const end = data.indexOf(NEW_LINE);
  const record = parseStored(OutboundRecord, data.subarray(0, end), 'dead outbound letter');
  return { record, body: data.subarray(end + 1), seq: position.seq };
}
