import { TorporError } from '../../../../schemas/errors.js';
import { MIB } from '../../../../schemas/limits.js';
import { parseStored } from '../../../../schemas/parsing/parse.js';
import { GATEWAY_LIMITS, OutboundRecord } from '../../../../schemas/records/gateway.js';
import { isName, UNREADABLE_NAME } from '../../../../schemas/values/names.js';
import type { Stream } from '../../storage/stream.js';
import { encodeJson, type Message } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';

const { letterBytesPerVm, letterOverheadBytes, letterShare } = GATEWAY_LIMITS;
const NEW_LINE = 0x0a;

export interface StoredLetter {
  record: OutboundRecord;
  body: Uint8Array;
  seq: number;
}

/** The outbound deliveries that gateways gave up on. Record and body share a message, so a crash cannot part them. */
export class OutboundLetters {
  constructor(private readonly stream: Stream) {}

  /** Rejects with `queue_full` if the VM's budget or the stream has no room. A repeat does nothing. */
  async keep(record: OutboundRecord, body: Uint8Array): Promise<void> {
    // A subject ends in its letter's size, so listing a VM's subjects tells how many bytes it uses.
    const bytes = body.length + letterOverheadBytes;
    const vm = tokenOf(record.vm);
    const subject = subjects.outboundLetters(vm, record.letter, bytes);
    const { config, state } = await this.stream.info(subjects.outboundLetters(vm));
    const kept = Object.keys(state.subjects ?? {});
    if (kept.includes(subject)) return;
    const remedy = 'Resend or delete some with "torpor gateway letter".';
    const total = kept.reduce((sum, each) => sum + Number(each.split('.').at(-1)), bytes);
    const reached = `The dead outbound letters of ${record.vm} have reached ${letterBytesPerVm / MIB} MiB.`;
    if (total > letterBytesPerVm) throw new TorporError('queue_full', `${reached} ${remedy}`);
    if (config.max_bytes > 0 && state.bytes + bytes > config.max_bytes * letterShare)
      throw new TorporError('queue_full', `${this.stream.name} has no room for more dead letters. ${remedy}`);
    await this.stream.append(subject, Buffer.concat([encodeJson(record), Buffer.of(NEW_LINE), body]));
  }

  /** The letters of one VM or of all, oldest first. */
  async *each(vm: string | undefined): AsyncGenerator<StoredLetter> {
    const subject = subjects.outboundLetters(vm === undefined ? undefined : tokenOf(vm));
    for await (const message of this.stream.each(subject)) yield toLetter(message);
  }

  async read(vm: string, letter: string): Promise<StoredLetter> {
    const subject = subjects.outboundLetters(tokenOf(vm), letter);
    const message = await this.stream.next(subject);
    if (message) return toLetter(message);
    const remedy = 'List them with "torpor gateway letter ls".';
    throw new TorporError('not_found', `${vm} has no dead outbound letter ${letter}. ${remedy}`);
  }

  delete({ seq }: StoredLetter): Promise<void> {
    return this.stream.delete(seq);
  }
}

/** A letter's `vm` comes from an event's subject, which can be any text. */
function tokenOf(vm: string): string {
  return isName(vm) ? vm : UNREADABLE_NAME;
}

function toLetter({ data, position }: Message): StoredLetter {
  const end = data.indexOf(NEW_LINE);
  const record = parseStored(OutboundRecord, data.subarray(0, end), 'dead outbound letter');
  return { record, body: data.subarray(end + 1), seq: position.seq };
}
