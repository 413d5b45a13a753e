// How a VM gets its origin and its options, and how they change later.
import type { ErrorBody } from '../../../schemas/errors.js';
import { EVENT_DATA } from '../../../schemas/events/events.js';
import type { Cause } from '../../../schemas/records/cause.js';
import type { Position } from '../../../schemas/records/position.js';
import { type Configured, heldSecretsOf, provenanceOf } from '../../../schemas/records/provenance.js';
import { NO_SNAPSHOT, type VmData } from '../../../schemas/records/vm.js';
import { toTime } from '../../../schemas/values/duration.js';
import { Options } from '../../../schemas/values/options.js';
import type { TemplateVersion } from '../../../schemas/values/views.js';
import { assertGainsNoSecret, formerSecretsAmong, secretsInMemory } from '../admission/held-secrets.js';
import { narrowingAfter } from '../admission/network-policy.js';
import { keptSnapshots } from '../history/kept-snapshots.js';
import type { Origin } from '../origin.js';
import { formerFoldersAfter } from '../upgrade/kept-folders.js';
import { sourcesOf, withGiven, withSourcesFrom } from '../upgrade/options.js';
import type { Change } from './change.js';
import { succeeded } from './commands.js';
import { change } from './make-change.js';

/** Variables are added to those inherited. Every other option is replaced. */
export function mergeOptions(inherited: Options, given: Partial<Options>): Options {
  return { ...inherited, ...given, env: { ...inherited.env, ...given.env } };
}

/** The options and their provenance after an update. `caller` is a token that is not an admin. */
export function reconfigured(before: Configured, given: Partial<Options>, caller?: string): Configured {
  const options = mergeOptions(before.options, given);
  // A token's policy is recorded in `narrowing`, so that it never takes the place of a template's.
  const sourced = caller === undefined ? given : { ...given, network: undefined };
  return {
    options,
    optionSources: withGiven(sourcesOf(before), sourced),
    narrowing: given.network === undefined ? before.narrowing : narrowingAfter(before, caller),
    formerSecrets: formerSecretsAmong(heldSecretsOf(before), options),
    formerFolders: formerFoldersAfter(before, options),
  };
}

interface Creation extends Pick<
  VmData,
  'uid' | 'createdAt' | 'requestDigest' | 'filesOnly' | 'deleteAtMs' | 'spawnedBy' | 'narrowing'
> {
  inbox: Position;
  cause: Cause;
  caller?: string | undefined;
}

/** What a new VM has from its origin, before its own options apply. */
function inheritedFrom(origin: Origin, filesOnly = false): Configured {
  const { given, inherited } = origin.parent ? sourcesOf(origin) : { given: [], inherited: [] };
  return {
    ...provenanceOf(origin),
    options: filesOnly ? { ...origin.options, command: undefined } : origin.options,
    optionSources: { given: [], inherited: [...given, ...inherited] },
  };
}

export function created(origin: Origin, given: Partial<Options>, details: Creation): Change {
  const { uid, createdAt, requestDigest, filesOnly, deleteAtMs, inbox, cause, caller, spawnedBy } = details;
  const { template, parent } = origin;
  const { options, ...provenance } = reconfigured(inheritedFrom(origin, filesOnly), given, caller);
  const pointer = { digest: origin.digest, name: origin.name, inbox, foreign: true };
  // A template's agent is already running, so it is restarted to see a new command, folder or variable.
  const restartCause =
    given.command ?? given.http ?? (parent ? undefined : (given.cwd ?? Object.keys(given.env ?? {})[0]));
  const vm: VmData = {
    family: origin.family,
    uid,
    createdAt,
    requestDigest,
    template,
    parent,
    options,
    filesOnly,
    deleteAtMs,
    spawnedBy,
    ...provenance,
    ...(details.narrowing && { narrowing: details.narrowing }),
    formerSecrets: formerSecretsAmong(secretsInMemory(origin), options),
    state: 'starting',
    agent: restartCause === undefined && !filesOnly ? origin.agent : uid,
    generation: null,
    sequence: 0,
    nextReason: parent ? 'fork' : 'create',
    local: pointer,
    stored: origin.storingOn === undefined ? pointer : { ...pointer, digest: NO_SNAPSHOT },
    pending: [],
    unsavedExecs: 0,
    unstoredExecs: 0,
    error: null,
  };
  const data = { uid, template, parent, labels: options.labels };
  return change({ record: { vm, attempts: null }, events: [{ kind: 'vm.created', data, cause }] });
}

export function changedOptions(before: Options, after: Options): (keyof Options)[] {
  const names = Options.keyof().options;
  return names.filter((name) => JSON.stringify(before[name]) !== JSON.stringify(after[name]));
}

type Update = Configured & Pick<VmData, 'nextTemplate' | 'deleteAtMs'>;

/** A new `command` or `http` replaces the agent. New variables reach the agent when it is next started. */
export function updated(vm: VmData, next: Update, cause: Cause): Change {
  const { options, nextTemplate, deleteAtMs } = next;
  const changed: string[] = changedOptions(vm.options, options);
  const isRetargeted = nextTemplate?.digest !== vm.nextTemplate?.digest;
  if (isRetargeted) changed.push('template');
  if (deleteAtMs !== vm.deleteAtMs) changed.push('deleteAfter');
  const isReplaced = changed.includes('command') || changed.includes('http');
  const agent = isReplaced ? `${vm.uid}-${vm.sequence + 1}` : vm.agent;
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
  const earlier = vm.earlier && keptSnapshots(vm.earlier, options);
  return change({
    ...succeeded(cause),
    vm: { ...next, agent, upgradeError, idleSinceMs, earlier },
    events: [{ kind: 'vm.updated', data, cause }],
  });
}

/** Answers an update that changes no value. It still records who set the options. */
export function reaffirmed(configured: Configured, cause: Cause): Change {
  return change({ ...succeeded(cause), vm: configured });
}

/** The VM stays as it was, and the upgrade is not tried again until someone asks for it. */
export function upgradeFailed(vm: VmData, host: string, template: TemplateVersion, error: ErrorBody): Change {
  return change({
    vm: { nextTemplate: undefined, upgradeError: error },
    events: [{ kind: 'upgrade.failed', data: { uid: vm.uid, host, template, error } }],
  });
}

/** The VM once it continues from `origin`, with that snapshot's agent. Refuses an origin that would leak a secret. */
export function rebased(vm: VmData, origin: Origin, inbox: Position): VmData {
  assertGainsNoSecret(vm, origin);
  const pointer = { digest: origin.digest, name: origin.name, inbox, foreign: true };
  return {
    ...vm,
    ...(origin.isUpgrade ? { ...provenanceOf(origin), options: origin.options } : withAgentOf(vm, origin)),
    template: origin.template,
    agent: origin.agent,
    filesOnly: undefined,
    local: pointer,
    stored: pointer,
    unstoredExecs: 0,
  };
}

/** The VM keeps its options, except those that the snapshot's agent was started with. */
function withAgentOf(vm: VmData, origin: Origin): Configured {
  const { command, http, cwd } = origin.options;
  const options = { ...vm.options, command, http, cwd };
  return {
    options,
    optionSources: withSourcesFrom(sourcesOf(vm), sourcesOf(origin), changedOptions(vm.options, options)),
    formerSecrets: formerSecretsAmong(secretsInMemory(origin), options),
    formerFolders: formerFoldersAfter(origin, options),
  };
}
