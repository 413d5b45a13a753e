// Checks a stored command against its declaration, and says whether a VM's owner or any host runs it.
import {
  BusCommand,
  COMMANDS,
  isCommandSubject,
  targetNameOf,
  VmCommand,
} from '../../../schemas/commands/table.js';
import { TorporError, toTorporError } from '../../../schemas/errors.js';
import { HEADER } from '../../../schemas/values/headers.js';
import { assertBounded } from '../../../schemas/parsing/json-bounds.js';
import { LIMITS } from '../../../schemas/limits.js';
import { UNREADABLE_NAME } from '../../../schemas/values/names.js';
import { decodeJson, parse, quote } from '../../../schemas/parsing/parse.js';
import { causeOf, type Message } from '../../../src/bus/stored.js';

/** `name` is the VM, snapshot or template that the command names, even if invalid. The result is stored under it. */
export type ParsedCommand = { name: string } & (
  { forVm: VmCommand } | { forBus: BusCommand } | { error: TorporError }
);

export function readCommand(message: Message): ParsedCommand {
  const { subject, data } = message;
  let name = UNREADABLE_NAME;
  try {
    const body = decodeJson(data, `body of ${quote(subject)}`);
    name = targetNameOf(subject, body);

    if (causeOf(message).hasInvalidId) throw invalidId();
    if (data.length > LIMITS.commandBytes) {
      const text = `The command has ${data.length} bytes, and the limit is ${LIMITS.commandBytes}. Pass large input in a message or a live exec.`;
      throw new TorporError('too_large', text);
    }
    assertBounded(data, 'command');
    const forBus = BusCommand.safeParse({ subject, body }).data;
    return forBus ? { name, forBus } : { name, forVm: readVmCommand(subject, body) };
  } catch (error) {
    return { name, error: toTorporError(error) };
  }
}

export function readVmCommand(subject: string, body: unknown): VmCommand {
  if (!isCommandSubject(subject)) {
    const known = Object.keys(COMMANDS).join(', ');
    throw new TorporError('unsupported', `${quote(subject)} is not a command. They are: ${known}.`);
  }
  // The body is parsed alone first, so that an error names its fields as the sender wrote them.
  parse<unknown>(COMMANDS[subject].body, body, subject);
  return parse(VmCommand, { subject, body }, subject);
}

export function invalidId(): TorporError {
  const rule = 'Use 1 to 63 letters, digits, "_" or "-", and hash an id that does not fit.';
  const fault = `The header ${HEADER.id} is not valid, or the headers cannot be read.`;
  return new TorporError('invalid_request', `${fault} ${rule}`);
}
