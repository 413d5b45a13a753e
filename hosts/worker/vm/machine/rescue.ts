// A boot from a snapshot's disk alone. Its memory then has nothing in common with the template's, so the booted
// machine is stored as a template of this VM's own, and restored like any other.
import { link, mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { Cause } from '../../../../schemas/records/vm.js';
import { succeeded } from '../../../../src/lifecycle/transitions/requests.js';
import type { Origin } from '../../../../src/lifecycle/transitions/options.js';
import { cloneFile, share } from '../../../snapshots/extents/bulk.js';
import { remove } from '../../../snapshots/extents/files.js';
import { seal } from '../../../snapshots/cache/local.js';
import { IMAGE_PARTS } from '../../../snapshots/cache/shared-parts.js';
import { bootAndCapture } from '../../templates/boot.js';
import { newToken } from '../../machines/guest.js';
import { requirementsOf } from '../../machines/machines.js';
import type { Services } from '../../services.js';
import type { Parts } from '../parts.js';

/** From a named snapshot, or else from the VM's latest state. A failure loses nothing. */
export async function rescue(
  services: Services,
  parts: Parts,
  named: Origin | undefined,
  cause: Cause,
): Promise<void> {
  const { ledger, compute, capturing } = parts;
  services.networks.assertEnforceable(ledger.vm.options.network);
  if (!named && compute.status === 'lost') await compute.recordLoss();
  if (!named && compute.status === 'up') await capturing.evict('command', { force: true });

  const { vm, record } = ledger;
  const from = named ?? { ...vm, name: undefined, digest: vm.local.digest };
  const origin = await bootedFrom(services, ledger.name, from);
  // After a loss the disk lacks the messages since its snapshot, so they are replayed, as in any recovery.
  const isRecovery = !named && vm.nextReason === 'recover';
  const inbox = named ? record.answered : isRecovery ? vm.local.inbox : record.inbox;
  await compute.replace(
    { origin, inbox, reason: 'boot', isRecovery, cause },
    succeeded(cause, { memoryLost: true }),
  );
}

/** A stored snapshot that has the files of `from`, and nothing of its memory. */
export async function bootedFrom(services: Services, name: string, from: Origin): Promise<Origin> {
  const digest = await bootFromDisk(services, name, from).catch(async (error: unknown) => {
    throw await services.machines.explain(error);
  });
  return { ...from, name: undefined, digest, template: { ...from.template, digest }, holdsNoSecrets: true };
}

/** Returns the digest of the new template, which is in the store. */
async function bootFromDisk(
  { machines, snapshots, stopping }: Services,
  name: string,
  from: Origin,
): Promise<string> {
  const template = await snapshots.template(name, from.template.digest);
  const { shape, guest, parts } = template.manifest;
  machines.assertSpeaks(requirementsOf(template));
  const { digest } = await snapshots.add(name, async (folder) => {
    const scratch = join(folder, 'scratch');
    const disk = join(scratch, 'merged');
    await mkdir(scratch);
    await cloneFile(join(template.folder, 'disk'), disk);
    if (from.digest !== template.digest) {
      const changes = await snapshots.fetchDisk(name, from.digest, scratch);
      await share(changes.file, disk, changes.extents);
    }
    for (const part of IMAGE_PARTS) await link(join(template.folder, part), join(folder, part));

    const file = (part: (typeof IMAGE_PARTS)[number]): string => join(folder, part);
    const image = {
      kernel: file('kernel'),
      initramfs: file('initramfs'),
      system: file('system'),
      root: file('root'),
      disk,
    };
    const boot = {
      driver: machines.driver,
      folder: machines.folderOf(newToken()),
      shape,
      image,
      signal: stopping,
    };
    const { description, contents } = await bootAndCapture(boot, folder);
    await remove(scratch);
    const { kernel, initramfs, system, root } = parts;
    return seal(folder, { ...description, guest }, { kernel, initramfs, system, root, ...contents });
  });
  await snapshots.upload(digest);
  return digest;
}
