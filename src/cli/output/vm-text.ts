// Describes a VM to a person.
import { quote } from '../../../schemas/parsing/parse.js';
import { httpAppOf } from '../../../schemas/values/http-app.js';
import type { Loss, Restored, Vm } from '../../client/index.js';
import { formatError, formatPairs, formatTemplate, note, printResult } from './print.js';

export function printState(vm: Vm, flags: { json?: boolean }): void {
  const generation = vm.state === 'running' && vm.generation ? ` (generation ${vm.generation.counter})` : '';
  const unplaced = vm.unplaced ? `. ${vm.unplaced.message}` : '';
  printResult(flags, vm, `${vm.name} is ${vm.state}${generation}${unplaced}`);
}

/** Says how to undo a promotion, a rollback or a boot. */
export function noteHowToUndo(vm: Pick<Restored, 'name' | 'replaced' | 'replacedError'>): void {
  if (vm.replaced === undefined) return;
  const reason = vm.replacedError?.message;
  if (reason !== undefined)
    note(`Its latest state could not be saved, so its last snapshot was kept instead. ${reason}`);
  note(`To go back: torpor vm restore ${vm.name} --snapshot ${vm.replaced}`);
}

function describeLoss({ at, since, execs, replaced }: Loss): string {
  if (replaced !== undefined)
    return `at ${at} its guest ended, and it booted with its files, less any writes that were not synced. Its earlier memory is in ${replaced}`;
  const undone = execs === 1 ? '1 command or file write' : `${execs} commands or file writes`;
  return `at ${at} it went back to its snapshot${since === undefined ? '' : ` of ${since}`}, which undid ${undone}`;
}

/** The rows of `torpor vm show`. */
export function describeVm(vm: Vm): Record<string, string | number | null | undefined> {
  const { generation, parent, snapshots, error } = vm;
  const app = httpAppOf(vm);
  return {
    name: vm.name,
    state: vm.state,
    error: error && formatError(error),
    uid: vm.uid,
    host: vm.host,
    createdAt: vm.createdAt,
    unplaced: vm.unplaced?.message,
    generation: generation && `${generation.counter}, token ${generation.token}`,
    template: formatTemplate(vm.template),
    nextTemplate: vm.nextTemplate && formatTemplate(vm.nextTemplate),
    upgradeError: vm.upgradeError?.message,
    guest: vm.hasOlderGuest
      ? `from an earlier release. For the current one, which keeps files but not processes: torpor vm restore ${vm.name} --boot`
      : undefined,
    waitingFor: vm.waitingFor.join(','),
    waitingOn: vm.waitingOn?.join(','),
    setAside: vm.setAside?.map(({ id, key }) => `${id} (for ${key})`).join(', '),
    links: vm.links
      ?.map((link) => `${link.id} (port ${link.port}${link.public ? ', public' : ''})`)
      .join(', '),
    spawnedBy: vm.spawnedBy?.vm,
    parent: parent && `${parent.vm}, at snapshot ${parent.snapshot}`,
    snapshot: `${snapshots.local}${snapshots.local === snapshots.stored ? '' : ' (not stored yet)'}`,
    earlier: vm.earlier.map((each) => each.name).join(','),
    kept: vm.kept.map((each) => `${each.name} (${each.reason})`).join(', '),
    lost: vm.losses.map(describeLoss).join('; '),
    command: vm.command?.map((word) => (/^[\w./=-]+$/.test(word) ? word : quote(word))).join(' '),
    http: app && `${app.port}${app.path ?? ''}`,
    cwd: vm.cwd,
    env: vm.envNames.join(','),
    secrets: vm.secrets?.join(','),
    labels: formatPairs(vm.labels),
    hostLabels: formatPairs(vm.hostLabels ?? {}),
    ttl: vm.ttl,
    deleteAt: vm.deleteAt,
    keepalive: vm.keepalive,
    checkpoint: vm.checkpoint,
    timeout: vm.timeout,
    maxAttempts: vm.maxAttempts,
    memoryMib: vm.memoryMib,
    network: [vm.network].flat().join(',') || 'none',
    agents: Object.entries(vm.agents ?? {})
      .map(([name, value]) => `${name}=${String(value)}`)
      .join(' '),
  };
}
