import { Command } from 'commander';
import { MIB } from '../../../../schemas/limits.js';
import { interruption } from '../../interrupt.js';
import { note, print, printJson } from '../../output.js';
import { Progress } from '../../progress.js';
import { type StoreFlags, whereabouts, withStoreFlags } from './flags.js';

export const gc = withStoreFlags(new Command('gc'))
  .description(
    'set aside what nothing uses, and free what was set aside over an hour ago; VMs may run meanwhile',
  )
  .option('--dry-run', 'say what would be done, and change nothing')
  .action(async ({ dryRun = false, ...flags }: StoreFlags & { dryRun?: boolean }) => {
    const [{ collect }, { withBusAndStore }] = await Promise.all([
      import('../../../../hosts/snapshots/collection/collect.js'),
      import('../../../../hosts/snapshots/collection/session.js'),
    ]);
    const signal = interruption();
    const report = await withBusAndStore(await whereabouts(flags), (bus, store) =>
      new Progress().during(`Collecting ${store.location}`, collect(bus, store, { dryRun, signal })),
    );
    if (report.obstacle !== null) process.exitCode = 1;
    if (flags.json) {
      printJson({ ...report, dryRun });
      return;
    }
    print(`${dryRun ? 'Would free' : 'Freed'} ${amount(report.freedObjects, report.freedBytes)}`);
    print(
      `${dryRun ? 'Would set' : 'Set'} aside ${amount(report.setAsideObjects, report.setAsideBytes)} for a later run to free`,
    );
    print(`The store ${dryRun ? 'would hold' : 'holds'} ${amount(report.storedObjects, report.storedBytes)}`);
    if (report.obstacle !== null) note(`torpor: Nothing can be freed. ${report.obstacle}`);
  });

function amount(objects: number, bytes: number): string {
  return `${objects} ${objects === 1 ? 'object' : 'objects'} (${(bytes / MIB).toFixed(1)} MiB)`;
}
