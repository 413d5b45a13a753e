// `torpor store`: upkeep of the snapshot store. `gc` deletes from the store, and `verify` only reads it.
// hosts/snapshots/ is imported lazily, so that the other commands start without loading it.
import type { Command } from '@commander-js/extra-typings';
import type { Store } from '../../../../hosts/snapshots/stores/store.js';
import type { Bus } from '../../../bus/bus.js';
import { findBusUrl } from '../../../bus/connection/address.js';
import { busCommand, type BusFlags } from '../../command.js';
import { interruption } from '../../interrupt.js';
import { formatCount, formatMib, note, print, printJson, printTable } from '../../output/print.js';
import { Progress } from '../../output/progress.js';
import { requirePlatform } from '../../platform.js';

type StoreFlags = BusFlags & { store?: string; storeKey?: string };

function storeCommand(name: string): Command<[], StoreFlags> {
  return busCommand(name)
    .option('--store <location>', "a folder or s3://BUCKET[/PREFIX] (default: that of the bus's latest host)")
    .option('--store-key <file>', 'the key file, if the store is encrypted');
}

/** Opens the bus and the store, and shows `verb` on a terminal while `work` runs. */
async function withStore<T>(
  flags: StoreFlags,
  verb: string,
  work: (bus: Bus, store: Store) => Promise<T>,
): Promise<T> {
  const { withBusAndStore } = await import('../../../../hosts/snapshots/collection/with-bus-and-store.js');
  const openOptions = { url: await findBusUrl(flags.url), location: flags.store, keyFile: flags.storeKey };
  return withBusAndStore(openOptions, (bus, store) =>
    new Progress().during(`${verb} ${store.location}`, work(bus, store)),
  );
}

const verify = storeCommand('verify')
  .description(
    'read every stored byte that is in use, and name the VMs, snapshots and templates that are damaged',
  )
  .hook('preAction', requirePlatform({ platforms: ['linux'], modules: ['koffi'] }))
  .action(async (flags) => {
    const { verifyStore } = await import('../../../../hosts/snapshots/collection/verify.js');
    const { manifests, chunks, hurt: damaged } = await withStore(flags, 'Verifying', verifyStore);
    if (damaged.length > 0) process.exitCode = 1;
    if (flags.json) printJson({ ok: damaged.length === 0, manifests, chunks, hurt: damaged });
    else if (damaged.length === 0) print(`Nothing is damaged (manifests: ${manifests}, chunks: ${chunks})`);
    else {
      const rows = damaged.flatMap(({ kind, name, faults }) => faults.map((fault) => [kind, name, fault]));
      printTable(['KIND', 'NAME', 'FAULT'], rows);
      note(
        'torpor: The store is damaged. Put those files back from a backup, or roll back or delete what needs them.',
      );
    }
  });

const gc = storeCommand('gc')
  .description(
    'set aside what nothing uses, and free what was set aside over an hour ago; VMs may run meanwhile',
  )
  .option('--dry-run', 'say what would be done, and change nothing')
  .action(async ({ dryRun = false, ...flags }) => {
    const { collect } = await import('../../../../hosts/snapshots/collection/collect.js');
    const signal = interruption();
    const report = await withStore(flags, 'Collecting', (bus, store) =>
      collect(bus, store, { dryRun, signal }),
    );
    if (report.obstacle !== null) process.exitCode = 1;
    if (flags.json) return printJson({ ...report, dryRun });
    print(`${dryRun ? 'Would free' : 'Freed'} ${formatAmount(report.freedObjects, report.freedBytes)}`);
    const setAside = formatAmount(report.setAsideObjects, report.setAsideBytes);
    print(`${dryRun ? 'Would set' : 'Set'} aside ${setAside} for a later run to free`);
    const stored = formatAmount(report.storedObjects, report.storedBytes);
    print(`The store ${dryRun ? 'would hold' : 'holds'} ${stored}`);
    if (report.obstacle !== null) note(`torpor: Nothing can be freed. ${report.obstacle}`);
  });

function formatAmount(objects: number, bytes: number): string {
  return `${formatCount(objects, 'object')} (${formatMib(bytes)} MiB)`;
}

export const storeCommands = [verify, gc];
