import { hasCode } from '../../../schemas/errors.js';
import { parseStored } from '../../../schemas/parse.js';
import { isAfter } from '../../../schemas/position.js';
import { ControlEntry } from '../../../schemas/records.js';
import type { Message } from '../../../src/bus/messages.js';
import type { Services } from '../services.js';
import type { Parts } from './parts.js';

/** The first command that has not been applied. Those before it are deleted on the way. */
export async function peekCommand(
  { log }: Services,
  { ledger, lanes }: Parts,
): Promise<ControlEntry | undefined> {
  const read = ({ data }: Message): ControlEntry | undefined => {
    try {
      return parseStored(ControlEntry, data, 'control entry');
    } catch (error) {
      if (hasCode(error, 'incompatible')) throw error;
      log.error(
        { err: error, vm: ledger.name },
        'Something that is not a command was put in a control lane, and is dropped.',
      );
      return undefined;
    }
  };
  let entry: ControlEntry | undefined;
  const head = await lanes.control.peek(async (message) => {
    entry = read(message);
    if (entry && isAfter(entry.cause.position, ledger.record.control)) return true;
    await lanes.control.remove(message);
    return false;
  });
  return head && entry;
}

export async function isDeleteQueued({ ledger, lanes }: Parts): Promise<boolean> {
  for await (const { data } of lanes.control.all()) {
    const { command, cause } = parseStored(ControlEntry, data, 'control entry');
    if (command.subject === 'vm.delete' && isAfter(cause.position, ledger.record.control)) return true;
  }
  return false;
}
