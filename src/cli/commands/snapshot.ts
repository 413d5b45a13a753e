// `torpor snapshot`: named snapshots.
import { busCommand, requestCommand } from '../command.js';
import { printList, printResult } from '../output/print.js';
import { withClient, withRequest } from '../with-client.js';

const take = requestCommand('take <vm>')
  .description("capture a VM, which runs on or stays asleep, and print the snapshot's name")
  .argument('[name]', 'without it, one is made up')
  .option('--ttl <duration>', 'delete it after this long')
  .action(async (vm, name, flags) => {
    const snapshot = await withRequest(flags, `Capturing ${vm}`, (client, options) =>
      client.snapshot(vm, { ...options, name, ttl: flags.ttl }),
    );
    printResult(flags, snapshot, snapshot.name);
  });

const ls = busCommand('ls')
  .alias('list')
  .description('list the named snapshots')
  .action(async (flags) => {
    const snapshots = await withClient(flags, (client) => client.listSnapshots());
    printList(flags, snapshots, {
      NAME: (snapshot) => snapshot.name,
      VM: (snapshot) => snapshot.vm,
      TAKEN: (snapshot) => snapshot.createdAt,
      DIGEST: (snapshot) => `${snapshot.digest.slice(0, 12)}${snapshot.isStoring ? ' (not stored yet)' : ''}`,
    });
  });

const rm = requestCommand('rm <name>')
  .alias('delete')
  .description('delete a named snapshot; VMs that were forked from it go on')
  .action(async (name, flags) => {
    const snapshot = await withRequest(flags, `Deleting ${name}`, (client, options) =>
      client.deleteSnapshot(name, options),
    );
    printResult(flags, snapshot, `${snapshot.name} is deleted`);
  });

export const snapshotCommands = [take, ls, rm];
