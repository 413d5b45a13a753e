// `torpor vm`: the commands that create a VM, and read or change its record.
import { TorporError } from '../../../../schemas/errors.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { busCommand, requestCommand } from '../../command.js';
import { integer } from '../../flags/parsers.js';
import { splitVmFlags, withVmOptionFlags } from '../../flags/vm-options.js';
import {
  formatPairs,
  formatTemplate,
  note,
  printJson,
  printList,
  printResult,
  printTable,
} from '../../output/print.js';
import { describeVm, printState } from '../../output/vm-text.js';
import { withClient, withRequest } from '../../with-client.js';

const create = requestCommand('create <name>')
  .description('start a VM from a template, or fork it from a snapshot')
  .usage('[options] <name> [-- command...]')
  .argument('[command...]', "starts the agent; without it, the snapshot's agent goes on")
  .option('--template <name>', 'the template (default: default)')
  .option('--snapshot <name>', 'fork this snapshot, and inherit its options')
  .option('--files-only', "keep the snapshot's files, and run none of its processes");
withVmOptionFlags(create, { showDefaults: true })
  .addHelpText(
    'after',
    '\nExample:\n  torpor vm create alice --keepalive 30s -- python3 -c "$(cat examples/counter.py)"',
  )
  .action(async (name, argv, flags) => {
    const { request, vmOptions } = splitVmFlags(flags, argv);
    const vm = await withRequest(request, `Creating ${name}`, (client, options) =>
      client.create(name, { ...vmOptions, ...options }),
    );
    printState(vm, flags);
  });

const ls = busCommand('ls')
  .alias('list')
  .description('list the VMs, without waking any')
  .option('--limit <n>', 'list only one page, of at most this many', integer(1, LIMITS.pageItems))
  .option('--after <name>', 'list only the page that follows this name')
  .action(async ({ limit, after, ...flags }) => {
    const { vms, next } = await withClient(flags, async (client) =>
      (limit ?? after) === undefined
        ? { vms: await client.list(), next: null }
        : client.listPage({ limit, after }),
    );
    if (next !== null) note(`There are more. Add --after ${next}`);
    printList(flags, vms, {
      NAME: (vm) => vm.name,
      STATE: (vm) => vm.state,
      GENERATION: (vm) => vm.generation?.counter ?? '-',
      KEEPALIVE: (vm) => vm.keepalive,
      FROM: (vm) => vm.parent?.snapshot ?? formatTemplate(vm.template),
      LABELS: (vm) => formatPairs(vm.labels),
    });
  });

const show = busCommand('show <name>')
  .alias('get')
  .description("print a VM's record, without waking it")
  .action(async (name, flags) => {
    const vm = await withClient(flags, (client) => client.get(name));
    const rows = Object.entries(describeVm(vm)).map(([field, value]) => [field, String(value || '-')]);
    if (flags.json) printJson(vm);
    else printTable(undefined, rows);
  });

const update = requestCommand('update <name>')
  .description("change a VM's options, without waking or rebooting it")
  .usage('[options] <name> [-- command...]')
  .argument('[command...]', 'replaces the agent')
  .option(
    '--template <name>',
    'upgrade it at its next wake, keeping /data, its own files in its home and working folder, the inbox, timers and effects',
  );
withVmOptionFlags(update, { showDefaults: false })
  .addHelpText(
    'after',
    '\nMemory can only grow. Variables are added, and labels are replaced.\n\nExample:\n  torpor vm update alice --memory-mib 1024',
  )
  .action(async (name, argv, flags) => {
    const { request, vmOptions } = splitVmFlags(flags, argv);
    if (Object.keys(vmOptions).length === 0)
      throw new TorporError('invalid_request', 'Give an option to change, such as --memory-mib 512.');
    const vm = await withRequest(request, `Updating ${name}`, (client, options) =>
      client.update(name, { ...vmOptions, ...options }),
    );
    const next = vm.nextTemplate && formatTemplate(vm.nextTemplate);
    const upgrade = next ? `; it moves to ${next} at its next wake` : '';
    printResult(flags, vm, `${vm.name} is updated, and is ${vm.state}${upgrade}`);
  });

export const vmRecordCommands = [create, ls, show, update];
