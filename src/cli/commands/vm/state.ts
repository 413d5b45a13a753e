// `torpor vm`: the commands that hibernate, restore and delete a VM.
import { requestCommand } from '../../command.js';
import { note } from '../../output/print.js';
import { noteHowToUndo, printState } from '../../output/vm-text.js';
import { withRequest } from '../../with-client.js';

const evict = requestCommand('evict <name>')
  .description('hibernate a VM once its agent is quiescent')
  .option('--force', 'do not wait; work in progress goes on after the next wake')
  .action(async (name, flags) => {
    const vm = await withRequest(flags, `Hibernating ${name}`, (client, options) =>
      client.evict(name, { ...options, force: flags.force }),
    );
    printState(vm, flags);
  });

const restore = requestCommand('restore <name>')
  .description('wake a VM, roll it back to a snapshot, or boot it from its disk')
  .option(
    '--snapshot <name>',
    'continue from this snapshot, and keep the state that the VM has now as another',
  )
  .option(
    '--at <time>',
    'continue from the latest kept snapshot before this time, such as 10m or 2026-03-01T12:00Z',
  )
  .option(
    '--boot',
    'start from the disk alone, as a rescue: files are kept, and memory and processes are lost',
  )
  .action(async (name, flags) => {
    const { snapshot, at, boot } = flags;
    const vm = await withRequest(flags, `Restoring ${name}`, (client, options) =>
      client.restore(name, { ...options, snapshot, at, boot }),
    );
    printState(vm, flags);
    if (vm.wentBackTo)
      note(`${name} went back to ${vm.wentBackTo.snapshot}, which was taken at ${vm.wentBackTo.takenAt}.`);
    if (boot) note(`${name} was booted from its disk. Its memory was lost, and its agent starts afresh.`);
    if (!flags.json) noteHowToUndo(vm);
  });

const rm = requestCommand('rm <name>')
  .alias('delete')
  .description('delete a VM and dead-letter its unanswered messages; its named snapshots stay')
  .action(async (name, flags) => {
    const vm = await withRequest(flags, `Deleting ${name}`, (client, options) =>
      client.delete(name, options),
    );
    printState(vm, flags);
  });

export const vmStateCommands = [evict, restore, rm];
