// `torpor migrate`: upgrades the streams and buckets on a fleet's bus.
import { Bus } from '../../../bus/bus.js';
import { findBusUrl } from '../../../bus/connection/address.js';
import { migrate as migrateBus, type MigrationReport } from '../../../bus/streams/migrations/migrate.js';
import { busCommand } from '../../command.js';
import { integer } from '../../flags/parsers.js';
import { interruption } from '../../interrupt.js';
import { note, printResult } from '../../output/print.js';

export const migrate = busCommand('migrate')
  .description("bring a fleet's bus to the version of this release; stop its hosts first")
  .option('--dry-run', 'say what would be done, and change nothing')
  .option(
    '--replicas <n>',
    'of the streams that it creates (default: as many as the others have)',
    integer(1, 5),
  )
  .action(async ({ dryRun = false, replicas, ...flags }) => {
    const url = await findBusUrl(flags.url);
    const report = await migrateBus((options) => Bus.connect({ url, name: 'torpor migrate', ...options }), {
      replicas,
      dryRun,
      progress: note,
      signal: interruption(),
    });
    printResult(flags, { ...report, dryRun }, describe(report, dryRun));
  });

function describe({ from, to, migrations }: MigrationReport, dryRun: boolean): string {
  if (from === null) return `${dryRun ? 'Would set' : 'Set'} up the empty bus at version ${to}.`;
  if (from === to) return `The bus is at version ${to}, and needs no migration.`;
  return [
    `${dryRun ? 'Would migrate' : 'Migrated'} the bus from version ${from} to ${to}:`,
    ...migrations.map(({ version, summary }) => `  ${version}. ${summary}`),
  ].join('\n');
}
