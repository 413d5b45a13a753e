import { randomBytes } from 'node:crypto';
import type { CreateVm } from '../../../schemas/commands.js';
import { TorporError } from '../../../schemas/errors.js';
import { DEFAULT_TEMPLATE } from '../../../schemas/names.js';
import type { Cause } from '../../../schemas/records.js';
import { liveVm } from '../../../src/lifecycle/change.js';
import { created, mergeOptions } from '../../../src/lifecycle/vm-changes.js';
import { sha256 } from '../../snapshots/manifest.js';
import { findSnapshot, findTemplate } from '../origins.js';
import type { Services } from '../services.js';
import { assertOptionsFit } from './check-options.js';
import type { Ledger } from './ledger.js';

/** Puts a new VM in the record, unless the same request already has. Whatever can be refused is refused first. */
export async function createVm(
  services: Services,
  ledger: Ledger,
  request: CreateVm,
  cause: Cause,
): Promise<void> {
  const { bus, machines, networks, secrets, snapshots } = services;
  const { vm: name, template = DEFAULT_TEMPLATE, snapshot, ...given } = request;
  const requestDigest = sha256(Buffer.from(JSON.stringify({ template, snapshot, given }, sortKeys)));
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
  networks.assertEnforceable(options.network);
  await secrets.assertAllowed(options.secrets, origin.template.name);
  const restorable = await snapshots.fetch(name, origin.digest, origin.template.digest, true);
  assertOptionsFit(options, restorable.template.manifest.guest.maxMemoryMib);
  machines.assertCompatible(restorable.snapshot);

  const facts = { uid: randomBytes(10).toString('hex'), createdAt: new Date().toISOString(), requestDigest };
  await ledger.write(created(origin, given, { ...facts, inbox: ledger.record.inbox, cause }));
  await services.step('create:recorded', name);
  await ledger.publish();
}

function sortKeys(_key: string, value: unknown): unknown {
  if (!(value instanceof Object) || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
}
