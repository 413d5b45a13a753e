// An upgrade is tried on two machines that the record never names: the old one, whose agent stays frozen, and the
// new one. Until the VM is restored from the new one's snapshot, a failure or a crash changes nothing.
import { PassThrough } from 'node:stream';
import { promisify } from 'node:util';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { isAfter } from '../../../schemas/position.js';
import type { Configured } from '../../../schemas/provenance.js';
import type { VmData, VmRecord } from '../../../schemas/records.js';
import type { TemplateVersion } from '../../../schemas/views.js';
import { grantedNetwork } from '../../../src/lifecycle/network-policy.js';
import { upgraded } from '../../../src/lifecycle/upgrade-options.js';
import type { Origin } from '../../../src/lifecycle/option-changes.js';
import { machineMemoryMib } from '../boot.js';
import { GuestSecrets } from '../guest-secrets.js';
import { type Guest, newToken } from '../guest.js';
import { requirementsOf } from '../machines.js';
import { findTemplate, type TemplateOrigin } from '../origins.js';
import { attend, awaitReady, BUSYBOX, runIn } from '../preparing.js';
import type { Services } from '../services.js';
import type { Restorable } from '../snapshots.js';
import { assertOptionsFit } from './check-options.js';

const COPY_TIMEOUT_MS = 3_600_000;
const PACK = `${BUSYBOX} mkdir -p /data; exec ${BUSYBOX} tar -c -C /data .`;
const UNPACK = `${BUSYBOX} rm -rf /data; ${BUSYBOX} mkdir /data; exec ${BUSYBOX} tar -x --numeric-owner -C /data`;

/** Work that the old machine has begun, or must replay, is finished first. The upgrade comes at a later wake. */
export function dueUpgrade({ vm, inbox, answered }: VmRecord): TemplateVersion | undefined {
  if (vm?.nextReason !== 'wake' || vm.caught || isAfter(answered, inbox)) return undefined;
  return vm.pending.some(({ kind }) => kind === 'exec') ? undefined : vm.nextTemplate;
}

/** Refuses a template that could not hold the VM. Gives it with the options that the VM would have there. */
export async function planUpgrade(
  services: Services,
  name: string,
  vm: Configured,
  target: TemplateVersion,
): Promise<{ origin: TemplateOrigin; restorable: Restorable }> {
  const { machines, networks, secrets, snapshots } = services;
  const reference = `${target.name}@${target.version}`;
  const to = await findTemplate(services, reference).catch((error: unknown) => {
    if (!hasCode(error, 'not_found')) throw error;
    throw new TorporError(
      'not_found',
      `The template ${reference} was deleted before ${name} could be upgraded to it. Update the VM with another template.`,
    );
  });
  const configured = upgraded(vm, to.options);
  const { options } = configured;
  await secrets.assertAllowed(options.secrets, target.name);
  networks.assertEnforceable(options.network);
  const restorable = await snapshots.fetch(name, to.digest, to.digest, true);
  machines.assertCompatible(requirementsOf(restorable.snapshot));
  assertOptionsFit(options, restorable.template.manifest.guest.maxMemoryMib);
  return { origin: { ...to, ...configured, isUpgrade: true }, restorable };
}

/** Gives a stored snapshot of the new template, with the VM's /data and an agent that has started on it. */
export async function prepareUpgrade(
  services: Services,
  name: string,
  vm: VmData,
  target: TemplateVersion,
): Promise<Origin> {
  const { machines, networks, snapshots, stopping } = services;
  const { origin, restorable } = await planUpgrade(services, name, vm, target);
  const { command, env, cwd, memoryMib, network, secrets: names } = origin.options;
  const secrets = new GuestSecrets(services, { vm: name, template: target.name }, names);
  await secrets.fetch();
  const current = await snapshots.fetch(
    name,
    vm.local.digest,
    vm.template.digest,
    vm.local.digest === vm.stored.digest,
  );

  const guests: Guest[] = [];
  const start = async (from: Restorable): Promise<Guest> => {
    const guest = await machines.restore(name, newToken(), from);
    guests.push(guest);
    stopping.throwIfAborted();
    await guest.resume();
    await guest.announcePreparation(secrets.values);
    await guest.thaw({ agent: null, env: {}, memoryMib, keepFrozen: true });
    return guest;
  };
  const giveUp = (): void => {
    for (const guest of guests) guest.giveUp('its host is stopping');
  };
  stopping.addEventListener('abort', giveUp);
  try {
    const [old, next] = [await start(current), await start(restorable)];
    await next.machine.grow(machineMemoryMib(memoryMib));
    await copyData(old, next);
    await old.kill();

    const agent = command && { id: `${vm.uid}-${newToken()}`, command };
    await networks.apply(name, next.machine, network, grantedNetwork(origin));
    attend(next);
    await next.thaw({ agent: agent ?? null, env, cwd, memoryMib });
    if (agent ?? origin.ready?.command) await awaitReady(next, origin.ready, Boolean(names?.length));
    const digest = await snapshots.capture(name, restorable.template, next.machine, {
      beforePause: () => next.link.freeze(),
    });
    await snapshots.upload(digest);
    return { ...origin, name: undefined, digest, agent: agent?.id ?? null };
  } finally {
    stopping.removeEventListener('abort', giveUp);
    for (const guest of guests) await guest.kill();
  }
}

/** Through the guests' own kernels, so that the host never reads a file system that a guest wrote. */
async function copyData(from: Guest, to: Guest): Promise<void> {
  const archive = new PassThrough();
  const write = promisify((data: Buffer, done: (error?: Error | null) => void) => archive.write(data, done));
  const tool = (what: string, script: string): Parameters<typeof runIn>[1] => ({
    ...{ what, cwd: '/', isTool: true, timeoutMs: COPY_TIMEOUT_MS },
    command: [BUSYBOX, 'sh', '-ec', script],
  });
  try {
    await Promise.all([
      runIn(from, {
        ...tool('Reading /data', PACK),
        onOutput: (data, stream) => stream === 'stdout' && write(data),
      }).then(() => archive.end()),
      runIn(to, { ...tool('Writing /data', UNPACK), input: archive }),
    ]);
  } finally {
    archive.destroy();
  }
}
