import { randomBytes } from 'node:crypto';
import type { CreateVm } from '../../../schemas/commands.js';
import { endMs } from '../../../schemas/duration.js';
import { TorporError } from '../../../schemas/errors.js';
import { DEFAULT_TEMPLATE } from '../../../schemas/names.js';
import type { Cause } from '../../../schemas/records.js';
import { indexFork } from '../../../src/bus/forks.js';
import { liveVm } from '../../../src/lifecycle/change.js';
import { created, mergeOptions } from '../../../src/lifecycle/option-changes.js';
import { sha256 } from '../../snapshots/manifest.js';
import { findSnapshot, findTemplate } from '../origins.js';
import type { Services } from '../services.js';
import { assertOptionsFit } from './check-options.js';
import type { Parts } from './parts.js';
import { UnplacedError } from './unplaced.js';

/** Puts a new VM in the record, unless the same request already has. Whatever can be refused is refused first. */
export async function createVm(
  services: Services,
  { ledger, placement }: Pick<Parts, 'ledger' | 'placement'>,
  request: CreateVm,
  cause: Cause,
  { needsHost }: { needsHost: boolean },
): Promise<void> {
  const { bus, secrets, snapshots } = services;
  const {
    vm: name,
    template = DEFAULT_TEMPLATE,
    snapshot,
    filesOnly,
    deleteAfter,
    caller,
    ...given
  } = request;
  const requestDigest = sha256(
    Buffer.from(JSON.stringify({ template, snapshot, filesOnly, deleteAfter, caller, given }, sortKeys)),
  );
  const existing = liveVm(ledger.record);
  if (existing?.requestDigest === requestDigest) return;
  if (existing) {
    throw new TorporError(
      'conflict',
      `A VM named ${name} exists, and was created with other options. Delete it, or use another name.`,
    );
  }

  const origin =
    snapshot === undefined
      ? await findTemplate(services, template)
      : await findSnapshot(bus, snapshot, cause);
  const options = mergeOptions(origin.options, given);
  assertOptionsFit(options, (await snapshots.manifest(origin.digest)).guest.maxMemoryMib);
  // Another host would start it from a default template of its own.
  const isHostsOwn = snapshot === undefined && template === DEFAULT_TEMPLATE;
  const isPlaced = await placement.secure(options, isHostsOwn ? undefined : origin.digest).then(
    () => true,
    (error: unknown) => {
      // One that has to wait is recorded, so that it can say why.
      if (
        error instanceof UnplacedError &&
        error.plan.do === 'wait' &&
        !(needsHost && error.plan.until === 'never')
      )
        return false;
      throw error;
    },
  );
  await secrets.assertAllowed(options.secrets, origin.template.name);
  if (isPlaced) await snapshots.fetch(name, origin.digest, origin.template.digest, true);

  const facts = { uid: randomBytes(10).toString('hex'), createdAt: new Date().toISOString(), requestDigest };
  const { parent, family } = origin;
  if (parent && family) await indexFork(bus, family, { name, uid: facts.uid, parent });
  const deleteAtMs = endMs(Date.now(), deleteAfter);
  await ledger.write(
    created(origin, given, { ...facts, filesOnly, deleteAtMs, inbox: ledger.record.inbox, cause }),
  );
  await services.step('create:recorded', name);
  await ledger.publish();
}

function sortKeys(_key: string, value: unknown): unknown {
  if (!(value instanceof Object) || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
}
