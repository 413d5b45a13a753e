// An upgrade is tried on machines that the record never names: the old template and the old VM, whose agents stay
// frozen, and the new template. Until the VM is restored from the new one's snapshot, a failure changes nothing.
import { hasCode, TorporError } from '../../../../schemas/errors.js';
import { isAfter } from '../../../../schemas/records/position.js';
import type { Configured } from '../../../../schemas/records/provenance.js';
import type { VmRecord } from '../../../../schemas/records/vm.js';
import { httpAppOf } from '../../../../schemas/values/http-app.js';
import type { TemplateVersion } from '../../../../schemas/values/views.js';
import { grantedNetwork } from '../../../../src/lifecycle/admission/network-policy.js';
import { assertOptionsFit } from '../../../../src/lifecycle/admission/option-limits.js';
import { agentProgram, assertGuestHasBridge } from '../../../../src/lifecycle/agent-program.js';
import type { Origin } from '../../../../src/lifecycle/origin.js';
import { keptFolders } from '../../../../src/lifecycle/upgrade/kept-folders.js';
import { upgraded } from '../../../../src/lifecycle/upgrade/options.js';
import { type Guest, newToken } from '../../machines/guest.js';
import { requirementsOf } from '../../machines/machines.js';
import { GuestSecrets } from '../../secrets/guest-secrets.js';
import { SecretHistory } from '../../secrets/secret-history.js';
import type { Restorable } from '../../machines/restorable.js';
import { machineMemoryMib } from '../../templates/boot.js';
import { findTemplate, type TemplateOrigin } from '../../templates/origins.js';
import { awaitReady, pollWhilePreparing } from '../../templates/preparing.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import { copyFiles, foldersToCopy, listFolders, type Listings, makeFolder } from './upgrade-files.js';

export type UpgradeDeps = ConstructorParameters<typeof GuestSecrets>[0] &
  BusWith<'templates'> &
  Pick<ActorServices, 'defaultVersion' | 'machines' | 'networks' | 'record' | 'snapshots' | 'stopping'>;

/** The template to upgrade to at this wake, if any. Unfinished work or a replay puts the upgrade off to a later wake. */
export function dueUpgrade({ vm, inbox, answered }: VmRecord): TemplateVersion | undefined {
  if (vm?.nextReason !== 'wake' || vm.caught || isAfter(answered, inbox)) return undefined;
  if (vm.tunnels?.some(({ isHeld }) => isHeld)) return undefined;
  return vm.pending.some(({ kind }) => kind === 'exec') ? undefined : vm.nextTemplate;
}

/** Refuses a template that could not hold the VM. Fetches it, and gives it with the options that the VM would have. */
export async function planUpgrade(
  deps: UpgradeDeps,
  vm: Configured,
  target: TemplateVersion,
): Promise<{ origin: TemplateOrigin; restorable: Restorable }> {
  const { machines, networks, secrets, snapshots, record } = deps;
  const reference = `${target.name}@${target.version}`;
  const to = await findTemplate(deps, reference).catch((error: unknown) => {
    if (!hasCode(error, 'not_found')) throw error;
    const message = `The template ${reference} was deleted before ${record.name} could be upgraded to it. Update the VM with another template.`;
    throw new TorporError('not_found', message);
  });
  const configured = upgraded(vm, to.options);
  const { options } = configured;
  await secrets.assertAllowed(options.secrets, target.name);
  networks.assertEnforceable(options.network);
  const restorable = await snapshots.fetch(record.name, to.digest, to.digest, true);
  machines.assertCompatible(requirementsOf(restorable.snapshot));
  assertOptionsFit(options, restorable.template.manifest.guest.maxMemoryMib);
  assertGuestHasBridge(options, restorable.template.manifest.guest.protocol);
  return { origin: { ...to, ...configured, isUpgrade: true }, restorable };
}

/** Gives a stored snapshot of the new template, with the VM's files and an agent that has started on them. */
export async function prepareUpgrade(deps: UpgradeDeps, target: TemplateVersion): Promise<Origin> {
  const { machines, networks, snapshots, stopping } = deps;
  const { name, vm } = deps.record;
  const { origin, restorable } = await planUpgrade(deps, vm, target);
  const { env, cwd, memoryMib, network, secrets: secretNames } = origin.options;
  const secrets = new GuestSecrets(deps, { vm: name, template: target.name }, secretNames);
  await secrets.fetch();
  const isStored = vm.local.digest === vm.stored.digest;
  const current = await snapshots.fetch(name, vm.local.digest, vm.template.digest, isStored);

  const guests: Guest[] = [];
  const startFrozen = async (from: Restorable, secretValues: Record<string, string> = {}): Promise<Guest> => {
    const { guest } = await machines.restore(name, from);
    guests.push(guest);
    stopping.throwIfAborted();
    await guest.resume();
    await guest.announcePreparation(secretValues);
    await guest.thaw({ agent: null, env: {}, memoryMib, keepFrozen: true });
    return guest;
  };
  const giveUp = (): void => {
    for (const guest of guests) guest.giveUp('its host is stopping');
  };
  stopping.addEventListener('abort', giveUp);
  try {
    const folders = foldersToCopy(keptFolders(origin));
    // Without the old template, every file counts as the VM's own.
    let oldListings: Listings = new Map(folders.map((folder) => [folder, new Map<string, never>()]));
    const built = await builtTemplate(deps);
    if (built) {
      const pristine = await startFrozen(built);
      oldListings = await listFolders(pristine, folders);
      await pristine.kill();
    }

    const old = await startFrozen(current);
    const next = await startFrozen(restorable, secrets.values);
    await next.machine.grow(machineMemoryMib(memoryMib));
    await copyFiles(old, next, oldListings);
    await old.kill();
    if (cwd !== undefined) await makeFolder(next, cwd);
    if (secretNames?.length) await new SecretHistory(deps, next).add(Object.values(secrets.values));

    const agent = agentProgram(`${vm.uid}-${newToken()}`, origin.options);
    await networks.apply(name, next.machine, network, grantedNetwork(origin));
    await Promise.all([secrets.bind(next), secrets.installTrust(next)]);
    pollWhilePreparing(next);
    await next.thaw({ agent, env, cwd, memoryMib });
    const ready = {
      ...origin.ready,
      app: httpAppOf(origin.options),
      isPrivate: Boolean(secretNames?.length),
    };
    if (agent ?? ready.command) await awaitReady(next, ready);
    const digest = await snapshots.capture(name, restorable.template, next, {
      staysPaused: true,
      beforePause: () => next.link.freeze(),
    });
    await snapshots.upload(digest);
    return { ...origin, name: undefined, digest, agent: agent?.id ?? null };
  } finally {
    stopping.removeEventListener('abort', giveUp);
    for (const guest of guests) await guest.kill();
  }
}

/** The template as it was built. A VM that was booted runs on a copy that has its own files too. */
async function builtTemplate(deps: UpgradeDeps): Promise<Restorable | undefined> {
  const { bus, machines, snapshots, record } = deps;
  const { name: template, version } = record.vm.template;
  const versions = (await bus.templates.get(template))?.value.versions;
  const digest = versions?.find((entry) => entry.version === version)?.digest;
  if (digest === undefined) return undefined;
  try {
    const restorable = await snapshots.fetch(record.name, digest, digest, true);
    machines.assertCompatible(requirementsOf(restorable.snapshot));
    return restorable;
  } catch (error) {
    // The template has been collected, or the VM was booted because this host cannot run the template.
    if (hasCode(error, 'snapshot_damaged', 'incompatible')) return undefined;
    throw error;
  }
}
