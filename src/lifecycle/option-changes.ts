// How a VM gets its origin and its options, and how they change later.
import { toTime } from '../../schemas/duration.js';
import type { ErrorBody } from '../../schemas/errors.js';
import { EVENT_DATA } from '../../schemas/events.js';
import { Options } from '../../schemas/options.js';
import type { Position } from '../../schemas/position.js';
import type { Cause, SnapshotRecord, VmData } from '../../schemas/records.js';
import type { TemplateVersion } from '../../schemas/views.js';
import type { Change } from './change.js';
import { keptSnapshots } from './kept-snapshots.js';

/** A template or a named snapshot, as a starting point. */
export interface Origin extends Pick<VmData, 'template' | 'parent' | 'options' | 'agent' | 'family'> {
  digest: string;
  name: string | undefined;
}

export function originOf(snapshot: SnapshotRecord): Origin {
  const { name, digest, template, options, agent, vm, uid, family = uid } = snapshot;
  return { name, digest, template, options, agent, family, parent: { vm, uid, snapshot: name, digest } };
}

/** Variables are added to those inherited. Every other option is replaced. */
export function mergeOptions(inherited: Options, given: Partial<Options>): Options {
  return { ...inherited, ...given, env: { ...inherited.env, ...given.env } };
}

export function created(
  origin: Origin,
  given: Partial<Options>,
  facts: Pick<VmData, 'uid' | 'createdAt' | 'requestDigest' | 'filesOnly' | 'deleteAtMs'> & {
    inbox: Position;
    cause: Cause;
  },
): Change {
  const { uid, createdAt, requestDigest, filesOnly, deleteAtMs, inbox, cause } = facts;
  const { template, parent } = origin;
  const options = mergeOptions(filesOnly ? { ...origin.options, command: undefined } : origin.options, given);
  const pointer = { digest: origin.digest, name: origin.name, inbox, foreign: true };
  // A template's agent is already running, and would never see these.
  const isRestarted = given.command ?? (parent ? undefined : (given.cwd ?? Object.keys(given.env ?? {})[0]));
  const vm: VmData = {
    family: origin.family,
    ...{ uid, createdAt, requestDigest, template, parent, options, filesOnly, deleteAtMs },
    state: 'starting',
    agent: isRestarted === undefined && !filesOnly ? origin.agent : uid,
    generation: null,
    sequence: 0,
    nextReason: parent ? 'fork' : 'create',
    local: pointer,
    stored: pointer,
    pending: [],
    unsavedExecs: 0,
    unstoredExecs: 0,
    error: null,
  };
  const data = { uid, template, parent, labels: options.labels };
  return { record: { vm, attempts: null }, events: [{ kind: 'vm.created', data, cause }] };
}

export function changedOptions(before: Options, after: Options): (keyof Options)[] {
  return Options.keyof().options.filter(
    (name) => JSON.stringify(before[name]) !== JSON.stringify(after[name]),
  );
}

/** Another command replaces the agent. New variables reach it when it is next started. */
export function updated(
  vm: VmData,
  { options, nextTemplate, deleteAtMs }: Pick<VmData, 'options' | 'nextTemplate' | 'deleteAtMs'>,
  cause: Cause,
): Change {
  const changed: string[] = changedOptions(vm.options, options);
  const isRetargeted = nextTemplate?.digest !== vm.nextTemplate?.digest;
  if (isRetargeted) changed.push('template');
  if (deleteAtMs !== vm.deleteAtMs) changed.push('deleteAfter');
  const agent = changed.includes('command') ? `${vm.uid}-${vm.sequence + 1}` : vm.agent;
  const data = EVENT_DATA['vm.updated'].parse({
    uid: vm.uid,
    changed,
    options,
    nextTemplate: nextTemplate ?? null,
    ...(deleteAtMs !== undefined && { deleteAt: toTime(deleteAtMs) }),
  });
  // A new `ttl` counts from now, so that it never deletes a VM on the spot.
  const idleSinceMs =
    changed.includes('ttl') && vm.state === 'hibernated' ? cause.position.timeUs / 1000 : vm.idleSinceMs;
  const upgradeError = isRetargeted ? undefined : vm.upgradeError;
  return {
    vm: {
      options,
      agent,
      nextTemplate,
      deleteAtMs,
      upgradeError,
      idleSinceMs,
      earlier: vm.earlier && keptSnapshots(vm.earlier, options),
    },
    events: [{ kind: 'vm.updated', data, cause }],
  };
}

/** The VM stays as it was, and is not tried again unasked. */
export function upgradeFailed(
  { uid }: VmData,
  host: string,
  template: TemplateVersion,
  error: ErrorBody,
): Change {
  return {
    vm: { nextTemplate: undefined, upgradeError: error },
    events: [{ kind: 'upgrade.failed', data: { uid, host, template, error } }],
  };
}

/** The VM as it is once it stands on `origin`. Its agent is the snapshot's. */
export function rebased(vm: VmData, origin: Origin, inbox: Position): VmData {
  const pointer = { digest: origin.digest, name: origin.name, inbox, foreign: true };
  const options = { ...vm.options, command: origin.options.command, cwd: origin.options.cwd };
  return {
    ...vm,
    template: origin.template,
    options,
    agent: origin.agent,
    filesOnly: undefined,
    local: pointer,
    stored: pointer,
    unstoredExecs: 0,
    // They would come back under the command of another template.
    earlier: origin.template.digest === vm.template.digest ? vm.earlier : undefined,
  };
}
