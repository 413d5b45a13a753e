// Runs the commands that need no VM's owner. After a crash, a command is run again from its start.
import type { BusCommand, CommandResult } from '../../../schemas/commands/table.js';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import type { CloudEvent } from '../../../schemas/events/events.js';
import type { Cause } from '../../../schemas/records/cause.js';
import { isSamePosition, positionOf } from '../../../schemas/records/position.js';
import { emptiedVersion } from '../../../schemas/records/template.js';
import { HEADER, type HeaderList, headerValue, PROXY_HEADERS } from '../../../schemas/values/headers.js';
import { DEFAULT_TEMPLATE, resentId } from '../../../schemas/values/names.js';
import type { Bus } from '../../../src/bus/bus.js';
import { headersFor } from '../../../src/bus/stored.js';
import { notice } from '../../../src/lifecycle/transitions/change.js';
import { deleteSnapshot, type DeletionBus } from '../cleanup/snapshot-deletion.js';
import { unknownTemplate } from '../templates/origins.js';

export type HandlerBus = DeletionBus & Pick<Bus, 'deadLetters' | 'inbox' | 'senders' | 'templates'>;
type Subject = BusCommand['subject'];
type Bodies = { [Command in BusCommand as Command['subject']]: Command['body'] };

/** `succeed` publishes the command's result. */
type Handler<S extends Subject> = (
  body: Bodies[S],
  context: { bus: HandlerBus; cause: Cause; succeed: (result: CommandResult<S>) => Promise<void> },
) => Promise<void>;

const HANDLERS: { [S in Subject]: Handler<S> } = {
  'snapshot.delete': async ({ snapshot }, { bus, cause, succeed }) =>
    succeed({ snapshot: await deleteSnapshot(bus, snapshot, cause) }),
  'template.delete': async ({ template }, { bus, cause, succeed }) =>
    succeed({ versions: await deleteTemplate(bus, template, cause) }),
  'letter.resend': async ({ vm, letter }, { bus, cause, succeed }) => {
    const event = notice({ kind: 'letter.resent', data: { letter, id: resentId(letter) } }, vm, cause);
    await removeLetter(bus, { vm, letter }, event, () => resendLetter(bus, vm, letter, cause));
    await succeed({ message: resentId(letter) });
  },
  'letter.delete': async ({ vm, letter }, { bus, cause, succeed }) => {
    const event = notice({ kind: 'letter.deleted', data: { letter } }, vm, cause);
    await removeLetter(bus, { vm, letter }, event, () => bus.deadLetters.read(vm, letter));
    await succeed({});
  },
};

export function runBusCommand<S extends Subject>(
  { subject, body }: { subject: S; body: Bodies[S] },
  context: Parameters<Handler<S>>[1],
): Promise<void> {
  return HANDLERS[subject](body, context);
}

/**
 * `use` throws `not_found` if the letter is gone. The event is published before the letter is removed, so that a second
 * run of the command, after a crash or on another host, can tell that the first one removed it.
 */
async function removeLetter(
  bus: HandlerBus,
  { vm, letter }: Bodies['letter.delete'],
  event: CloudEvent,
  use: () => Promise<unknown>,
): Promise<void> {
  try {
    await use();
    await bus.events.publish(event);
  } catch (error) {
    if (!hasCode(error, 'not_found') || !(await bus.events.has(event))) throw error;
  }
  await bus.deadLetters.delete(vm, letter);
}

/** The message's new id comes from the letter's, so a letter that is resent twice is handled once. */
async function resendLetter(bus: HandlerBus, vm: string, letter: string, cause: Cause): Promise<void> {
  const stored = await bus.deadLetters.read(vm, letter);
  const { id: firstId, headers, data } = stored;
  // This host signs the new message, which must not give its headers a right that they did not have.
  const { isProxied } = await bus.senders.of(stored, positionOf(letter).timeUs / 1000);
  const dropped = [
    HEADER.id,
    HEADER.originalId,
    HEADER.sender,
    HEADER.signature,
    ...(isProxied ? [] : PROXY_HEADERS),
  ];
  const isKept = (name: string): boolean =>
    !/^nats-/i.test(name) && !dropped.some((other) => other.toLowerCase() === name.toLowerCase());
  const newHeaders: HeaderList = [
    ...headersFor({ id: resentId(letter), sender: cause.sender }),
    [HEADER.originalId, headerValue(headers, HEADER.originalId) ?? firstId],
    ...headers.filter(([name]) => isKept(name)),
  ];
  // These extra headers can push a message of the largest size over the limit, so it may be sent in parts.
  await bus.inbox.sendOverBudget(vm, data, newHeaders);
}

/** Returns the numbers of the deleted versions. VMs that were created from them keep running. */
async function deleteTemplate(bus: HandlerBus, reference: string, cause: Cause): Promise<number[]> {
  const [name = '', wantedVersion] = reference.split('@');
  if (name === DEFAULT_TEMPLATE)
    throw new TorporError(
      'forbidden',
      'Each host keeps "default" itself. Delete only templates that you built.',
    );
  for (;;) {
    const record = await bus.templates.get(name);
    const chosen = (record?.value.versions ?? []).filter(
      ({ version, deletedBy }) =>
        (wantedVersion ?? String(version)) === String(version) &&
        (!deletedBy || isSamePosition(deletedBy, cause.position)),
    );
    if (!record || chosen.length === 0) throw unknownTemplate(reference);
    const versions = record.value.versions.map((entry) =>
      chosen.includes(entry) ? { ...emptiedVersion(entry), deletedBy: cause.position } : entry,
    );
    const written = await bus.templates.put(name, { ...record.value, versions }, record.revision);
    if (written === undefined) continue;
    const data = { template: name, versions: chosen.map(({ version }) => version) };
    await bus.events.publish(notice({ kind: 'template.deleted', data }, name, cause));
    return data.versions;
  }
}
