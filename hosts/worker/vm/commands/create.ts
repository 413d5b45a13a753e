import { randomBytes } from 'node:crypto';
import type { CreateVm } from '../../../../schemas/commands/table.js';
import { endMs } from '../../../../schemas/values/duration.js';
import { TorporError } from '../../../../schemas/errors.js';
import { DEFAULT_TEMPLATE } from '../../../../schemas/values/names.js';
import type { Cause } from '../../../../schemas/records/vm.js';
import { indexFork } from '../../../../src/bus/repositories/forks.js';
import { liveVm } from '../../../../src/lifecycle/transitions/change.js';
import { mustLeaveMemory } from '../../../../src/lifecycle/admission/held-secrets.js';
import { assertMaySet } from '../../../../src/lifecycle/admission/network-policy.js';
import { created, mergeOptions } from '../../../../src/lifecycle/transitions/options.js';
import { sha256 } from '../../../snapshots/format/manifest.js';
import { findSnapshot, findTemplate } from '../../templates/origins.js';
import type { Services } from '../../services.js';
import { assertOptionsFit } from './check-options.js';
import type { Parts } from '../parts.js';
import { bootedFrom } from '../machine/rescue.js';
import { UnplacedError } from '../machine/unplaced.js';

/** Puts a new VM in the record, unless the same request already has. Whatever can be refused is refused first. */
export async function createVm(
  services: Services,
  { ledger, placement }: Pick<Parts, 'ledger' | 'placement'>,
  request: CreateVm,
  cause: Cause,
  { needsHost }: { needsHost: boolean },
): Promise<void> {
  const { bus, networks, secrets, snapshots } = services;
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
    Buffer.from(JSON.stringify({ template, snapshot, filesOnly, deleteAfter, given }, sortKeys)),
  );
  const existing = liveVm(ledger.record);
  if (existing?.requestDigest === requestDigest) return;
  if (existing) {
    throw new TorporError(
      'conflict',
      `A VM named ${name} exists, and was created with other options. Delete it, or use another name.`,
    );
  }

  const source =
    snapshot === undefined
      ? await findTemplate(services, template)
      : await findSnapshot(bus, snapshot, cause);
  const options = mergeOptions(source.options, given);
  if (caller !== undefined && given.network)
    assertMaySet(source, caller, given.network, await networks.guarded());
  const isBooted = mustLeaveMemory(source, given, filesOnly);
  assertOptionsFit(options, (await snapshots.manifest(source.digest)).guest.maxMemoryMib);
  // Another host would start it from a default template of its own.
  const isHostsOwn = snapshot === undefined && template === DEFAULT_TEMPLATE;
  const isPlaced = await placement.secure(options, isHostsOwn || isBooted ? undefined : source.digest).then(
    () => true,
    (error: unknown) => {
      // One that has to wait is recorded, so that it can say why. A boot needs its room before the record.
      if (
        !isBooted &&
        error instanceof UnplacedError &&
        error.plan.do === 'wait' &&
        !(needsHost && error.plan.until === 'never')
      )
        return false;
      throw error;
    },
  );
  await secrets.assertAllowed(options.secrets, source.template.name);
  const origin = isBooted ? await bootedFrom(services, name, source) : source;
  if (isPlaced) await snapshots.fetch(name, origin.digest, origin.template.digest, true);

  const facts = { uid: randomBytes(10).toString('hex'), createdAt: new Date().toISOString(), requestDigest };
  const { parent, family } = origin;
  if (parent && family) await indexFork(bus, family, { name, uid: facts.uid, parent });
  const deleteAtMs = endMs(Date.now(), deleteAfter);
  await ledger.write(
    created(origin, given, { ...facts, filesOnly, deleteAtMs, inbox: ledger.record.inbox, cause, caller }),
  );
  await services.step('create:recorded', name);
  await ledger.publish();
}

function sortKeys(_key: string, value: unknown): unknown {
  if (!(value instanceof Object) || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
}
