import { Command } from 'commander';
import { note, print, printJson, printTable } from '../../output.js';
import { Progress } from '../../progress.js';
import { type StoreFlags, whereabouts, withStoreFlags } from './flags.js';

export const verify = withStoreFlags(new Command('verify'))
  .description(
    'read every stored byte that is in use, and name the VMs, snapshots and templates that are damaged',
  )
  .action(async (flags: StoreFlags) => {
    const [{ verifyStore }, { withBusAndStore }] = await Promise.all([
      import('../../../../hosts/snapshots/collection/verify.js'),
      import('../../../../hosts/snapshots/collection/session.js'),
    ]);
    const { manifests, chunks, hurt } = await withBusAndStore(await whereabouts(flags), (bus, store) =>
      new Progress().during(`Verifying ${store.location}`, verifyStore(bus, store)),
    );
    if (hurt.length > 0) process.exitCode = 1;
    if (flags.json) printJson({ ok: hurt.length === 0, manifests, chunks, hurt });
    else if (hurt.length === 0) print(`Nothing is damaged (manifests: ${manifests}, chunks: ${chunks})`);
    else {
      printTable(
        ['KIND', 'NAME', 'FAULT'],
        hurt.flatMap(({ kind, name, faults }) => faults.map((fault) => [kind, name, fault])),
      );
      note(
        'torpor: The store is damaged. Put those files back from a backup, or roll back or delete what needs them.',
      );
    }
  });
