import { Command } from 'commander';
import { quote } from '../../../../schemas/parsing/parse.js';
import type { Loss, Vm } from '../../../client/index.js';
import { type BusFlags, withBusFlags } from '../../arguments.js';
import { formatPairs, printJson, printTable } from '../../output.js';
import { withClient } from '../../session.js';

export const show = withBusFlags(new Command('show'))
  .alias('get')
  .description("print a VM's record, without waking it")
  .argument('<name>')
  .action(async (name: string, flags: BusFlags) => {
    const vm = await withClient(flags, (client) => client.get(name));
    if (flags.json) printJson(vm);
    else
      printTable(
        undefined,
        Object.entries(describe(vm)).map(([field, value]) => [field, String(value || '-')]),
      );
  });

function describeLoss({ at, since, execs }: Loss): string {
  const undone = execs === 1 ? '1 command or file write' : `${execs} commands or file writes`;
  return `at ${at} it went back to its snapshot${since === undefined ? '' : ` of ${since}`}, which undid ${undone}`;
}

function describe(vm: Vm): Record<string, string | number | null | undefined> {
  const { name, state, uid, host, generation, template, parent, snapshots, error } = vm;
  const { createdAt, keepalive, checkpoint, timeout, maxAttempts, memoryMib } = vm;
  return {
    ...{ name, state, error: error && `${error.message} (${error.code})`, uid, host, createdAt },
    unplaced: vm.unplaced?.message,
    generation: generation && `${generation.counter}, token ${generation.token}`,
    template: `${template.name}@${template.version}`,
    nextTemplate: vm.nextTemplate && `${vm.nextTemplate.name}@${vm.nextTemplate.version}`,
    upgradeError: vm.upgradeError?.message,
    waitingFor: vm.waitingFor.join(','),
    parent: parent && `${parent.vm}, at snapshot ${parent.snapshot}`,
    snapshot: `${snapshots.local}${snapshots.local === snapshots.stored ? '' : ' (not stored yet)'}`,
    earlier: vm.earlier.map((each) => each.name).join(','),
    kept: vm.kept.map((each) => `${each.name} (${each.reason})`).join(', '),
    lost: vm.losses.map(describeLoss).join('; '),
    command: vm.command?.map((word) => (/^[\w./=-]+$/.test(word) ? word : quote(word))).join(' '),
    cwd: vm.cwd,
    env: vm.envNames.join(','),
    secrets: vm.secrets?.join(','),
    labels: formatPairs(vm.labels),
    hostLabels: formatPairs(vm.hostLabels ?? {}),
    ttl: vm.ttl,
    deleteAt: vm.deleteAt,
    ...{ keepalive, checkpoint, timeout, maxAttempts, memoryMib },
    network: [vm.network].flat().join(',') || 'none',
  };
}
