// The commands that need no VM's owner. After a crash each is run again from its start.
import type { BusCommand } from '../../../schemas/commands/table.js';
import { TorporError } from '../../../schemas/errors.js';
import { HEADER, type HeaderList, headerValue } from '../../../schemas/values/headers.js';
import { DEFAULT_TEMPLATE } from '../../../schemas/values/names.js';
import { isSamePosition } from '../../../schemas/records/position.js';
import { type Cause, emptiedVersion } from '../../../schemas/records/vm.js';
import type { Result } from '../../../schemas/commands/results.js';
import type { Bus } from '../../../src/bus/bus.js';
import { deleteDeadLetter, readDeadLetter } from '../../../src/bus/repositories/dead-letters.js';
import { publishEvent } from '../../../src/bus/repositories/events.js';
import { submitOverBudget } from '../../../src/bus/repositories/parts.js';
import { templateTable } from '../../../src/bus/storage/table.js';
import { notice } from '../../../src/lifecycle/transitions/change.js';
import { unknownTemplate } from '../templates/origins.js';
import { deleteSnapshot } from '../cleanup/snapshot-deletion.js';

type Succeed = (result: Omit<Extract<Result, { ok: true }>, 'ok'>) => Promise<void>;

export async function runBusCommand(
  bus: Bus,
  { subject, body }: BusCommand,
  cause: Cause,
  succeed: Succeed,
): Promise<void> {
  switch (subject) {
    case 'snapshot.delete':
      return succeed({ snapshot: await deleteSnapshot(bus, body.snapshot, cause) });
    case 'template.delete':
      return succeed({ versions: await deleteTemplate(bus, body.template, cause) });
    case 'letter.resend':
      await succeed({ message: await resendLetter(bus, body.vm, body.letter, cause) });
      break;
    case 'letter.delete':
      await readDeadLetter(bus, body.vm, body.letter);
      await publishEvent(
        bus,
        notice({ kind: 'letter.deleted', data: { letter: body.letter } }, body.vm, cause),
      );
      await succeed({});
  }
  // Last, so that a run after a crash never misses the letter that it has itself removed.
  await deleteDeadLetter(bus, body.vm, body.letter);
}

/** The new id comes from the letter, so one that is sent twice is still handled once. */
async function resendLetter(bus: Bus, vm: string, letter: string, cause: Cause): Promise<string> {
  const { id: firstId, headers, data } = await readDeadLetter(bus, vm, letter);
  const id = `again-${letter}`;
  const sent: HeaderList = [
    [HEADER.id, id],
    [HEADER.originalId, headerValue(headers, HEADER.originalId) ?? firstId],
    ...headers.filter(([name]) => !/^(nats-.*|torpor-(original-)?id)$/i.test(name)),
  ];
  // With these headers, a message of the largest size goes in parts.
  await submitOverBudget(bus, vm, data, sent);
  await publishEvent(bus, notice({ kind: 'letter.resent', data: { letter, id } }, vm, cause));
  return id;
}

/** VMs that stand on a version go on. */
async function deleteTemplate(bus: Bus, reference: string, cause: Cause): Promise<number[]> {
  const [name = '', wanted] = reference.split('@');
  if (name === DEFAULT_TEMPLATE)
    throw new TorporError(
      'forbidden',
      'Each host keeps "default" itself. Delete only templates that you built.',
    );
  const templates = templateTable(bus);
  for (;;) {
    const record = await templates.get(name);
    const chosen = (record?.value.versions ?? []).filter(
      ({ version, deletedBy }) =>
        (wanted ?? String(version)) === String(version) &&
        (!deletedBy || isSamePosition(deletedBy, cause.position)),
    );
    if (!record || chosen.length === 0) throw unknownTemplate(reference);
    const versions = record.value.versions.map((entry) =>
      chosen.includes(entry) ? { ...emptiedVersion(entry), deletedBy: cause.position } : entry,
    );
    if ((await templates.put(name, { ...record.value, versions }, record.revision)) === undefined) continue;
    const data = { template: name, versions: chosen.map(({ version }) => version) };
    await publishEvent(bus, notice({ kind: 'template.deleted', data }, name, cause));
    return data.versions;
  }
}
