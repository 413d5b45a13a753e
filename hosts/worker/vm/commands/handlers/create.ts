import { randomBytes } from 'node:crypto';
import type { CreateVm } from '../../../../../schemas/commands/vm/create.js';
import { TorporError } from '../../../../../schemas/errors.js';
import type { Cause } from '../../../../../schemas/records/cause.js';
import { endMs } from '../../../../../schemas/values/duration.js';
import { DEFAULT_TEMPLATE } from '../../../../../schemas/values/names.js';
import type { Options } from '../../../../../schemas/values/options.js';
import { assertMayGrant } from '../../../../../src/lifecycle/admission/children.js';
import { mustBootFromDisk } from '../../../../../src/lifecycle/admission/held-secrets.js';
import { assertMaySet } from '../../../../../src/lifecycle/admission/network-policy.js';
import { assertOptionsFit } from '../../../../../src/lifecycle/admission/option-limits.js';
import { assertGuestHasBridge, assertHttpHasCommand } from '../../../../../src/lifecycle/agent-program.js';
import { combine } from '../../../../../src/lifecycle/transitions/change.js';
import { succeeded } from '../../../../../src/lifecycle/transitions/commands.js';
import { created, mergeOptions } from '../../../../../src/lifecycle/transitions/options.js';
import { unplaced } from '../../../../../src/lifecycle/transitions/vm.js';
import { sha256 } from '../../../../snapshots/format/manifest.js';
import { findSnapshot, findTemplate } from '../../../templates/origins.js';
import type { ActorServices, BusWith } from '../../actor-services.js';
import { type BootDeps, bootToSnapshot } from '../../machine/boot-from-disk.js';
import type { VmMachine } from '../../machine/machine.js';
import type { Unplaced } from '../../machine/placement.js';
import { awaitApp } from './await-app.js';
import { awaitStore } from './await-store.js';
import type { Handler } from './handler.js';
import { findParentage } from './parentage.js';

type HostDeps = Omit<BootDeps, 'bus'> &
  Pick<ActorServices, 'hostId' | 'networks' | 'peers' | 'record' | 'secrets' | 'step'>;
export interface CreateDeps
  extends HostDeps, BusWith<'descendants' | 'forks' | 'snapshots' | 'templates' | 'vms'> {
  machine: Pick<VmMachine, 'guest' | 'placement' | 'wake'>;
}

/** Runs `vm.create`. A VM that must wait for a place exists all the same, so the command succeeds and says why. */
export const createVm: Handler<'vm.create', CreateDeps> = async (deps, body, cause) => {
  const { record, machine } = deps;
  const notRecorded = await recordNewVm(deps, body, cause, { needsHost: true });
  if (notRecorded) return notRecorded;
  const noPlace = record.vm.generation === null ? await machine.wake(cause) : undefined;
  if (noPlace?.do === 'move' || noPlace?.until === 'soon') return noPlace;
  if (!noPlace) await awaitApp(deps);
  await record.commit(combine(noPlace && unplaced(record.vm, noPlace.reason), succeeded(cause)));
  return undefined;
};

/**
 * Puts a new VM in the record, unless the same request already has. Whatever can be refused is refused first.
 * With `needsHost`, a VM that no serving host could ever run is not recorded.
 */
export async function recordNewVm(
  deps: CreateDeps,
  request: CreateVm,
  cause: Cause,
  { needsHost }: { needsHost: boolean },
): Promise<Unplaced | undefined> {
  const { bus, hostId, networks, peers, secrets, snapshots, step, record, machine } = deps;
  const { vm, template = DEFAULT_TEMPLATE, snapshot, filesOnly, deleteAfter, caller, ...asked } = request;
  const canonical = JSON.stringify({ template, snapshot, filesOnly, deleteAfter, given: asked }, sortKeys);
  const requestDigest = sha256(Buffer.from(canonical));
  const existing = record.liveVm;
  if (existing?.requestDigest === requestDigest) return undefined;
  if (existing) {
    const message = `A VM named ${vm} exists, and was created with other options. Delete it, or use another name.`;
    throw new TorporError('conflict', message);
  }

  const source =
    snapshot === undefined ? await findTemplate(deps, template) : await findSnapshot(bus, snapshot, cause);
  assertMayGrant(caller, asked);
  const { options: inherited = {}, ...parentage } = (await findParentage(bus, vm, source, cause)) ?? {};
  const given: Partial<Options> = {
    ...inherited,
    ...asked,
    ...(inherited.env && { env: { ...inherited.env, ...asked.env } }),
  };
  const options = mergeOptions(source.options, given);
  if (caller !== undefined && given.network)
    assertMaySet(source, caller, given.network, await networks.guarded());
  const mustBoot = mustBootFromDisk(source, given, filesOnly);
  // A fork starts at once on the host that has its parent's capture. If it cannot, it waits for the store.
  const { storingOn } = source;
  if (snapshot !== undefined && storingOn !== undefined) {
    const mayMove = !mustBoot && !record.value.forking;
    if (mayMove && (await peers.isServing(storingOn))) return { do: 'move', host: storingOn };
    const isHere = !mustBoot && storingOn === hostId && (await snapshots.isCached(source.digest));
    if (!isHere || !(await machine.placement.reserveIfFree(options, source.digest)))
      return (await awaitStore(bus, snapshot)) ?? recordNewVm(deps, request, cause, { needsHost });
  }
  const { guest } = await snapshots.manifest(source.digest);
  assertOptionsFit(options, guest.maxMemoryMib);
  if (given.http) assertHttpHasCommand(filesOnly ? given : options);
  if (!mustBoot) assertGuestHasBridge(options, guest.protocol);
  // The default template ties the VM to no kind of machine, as each host has its own. Nor does a boot.
  const isDefaultTemplate = snapshot === undefined && template === DEFAULT_TEMPLATE;
  const noPlace = await machine.placement.secure(
    options,
    isDefaultTemplate || mustBoot ? undefined : source.digest,
  );
  // A VM that has to wait is recorded, so that it can say why. One that must boot is not: the boot comes first.
  if (noPlace && (mustBoot || noPlace.do === 'move' || (needsHost && noPlace.until === 'never')))
    return noPlace;
  await secrets.assertAllowed(options.secrets, source.template.name);
  const origin = mustBoot ? await bootToSnapshot(deps, vm, source) : source;
  if (!noPlace) await snapshots.fetch(vm, origin.digest, origin.template.digest, true);

  const uid = randomBytes(10).toString('hex');
  const createdAt = new Date().toISOString();
  const { parent, family } = origin;
  if (parent && family) await bus.forks.add(family, { name: vm, uid, parent });
  const deleteAtMs = endMs(Date.now(), deleteAfter);
  const { inbox } = record.value;
  const details = {
    uid,
    createdAt,
    requestDigest,
    filesOnly,
    deleteAtMs,
    inbox,
    cause,
    caller,
    ...parentage,
  };
  await record.write(created(origin, given, details));
  await step('create:recorded', vm);
  await record.publish();
  return undefined;
}

function sortKeys(_key: string, value: unknown): unknown {
  if (!(value instanceof Object) || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
}
