// What Torpor keeps on the bus. These are stored formats: a change needs a new `format` and a migration.
import { z } from 'zod';
import { Encoding, type VmCommand } from '../commands/table.js';
import { toTime } from '../values/duration.js';
import { Effect } from '../values/effects.js';
import { ErrorBody } from '../errors.js';
import { CloudEvent, RestoreReason } from '../events/events.js';
import { Digest, Key, Name, Traceparent } from '../values/names.js';
import { DEFAULT_OPTIONS, Options } from '../values/options.js';
import { Position } from './position.js';
import { heldSecretsOf, Provenance } from './provenance.js';
import { Replaced } from '../commands/results.js';
import { Readiness } from '../config/template.js';
import {
  Earlier,
  Generation,
  Kept,
  Loss,
  Parent,
  Snapshot,
  TemplateVersion,
  type Vm,
  VmState,
} from '../values/views.js';

/** The command or message behind a change. */
export const Cause = z.object({
  id: Name,
  position: Position,
  traceparent: Traceparent.optional(),
  /** For a command whose position is not in the inbox's stream: the last sequence there that came before it. */
  afterSeq: z.int().min(0).optional(),
});
export type Cause = z.infer<typeof Cause>;

/** Its command is checked when it is read, as the host that queued it may know commands that the reader does not. */
export const StoredControlEntry = z.object({
  format: z.literal(1),
  cause: Cause,
  command: z.object({ subject: z.string(), body: z.unknown().optional() }),
});
export type StoredControlEntry = z.infer<typeof StoredControlEntry>;

export interface ControlEntry {
  format: 1;
  cause: Cause;
  command: VmCommand;
}

const SnapshotPointer = z.object({
  digest: Digest,
  name: Name.optional(),
  /** Messages up to here are in the snapshot. */
  inbox: Position,
  /** From a template, fork or rollback: whatever it caught in progress is not this VM's to finish. */
  foreign: z.boolean(),
  takenAt: z.iso.datetime().optional(),
  /** Taken because the VM went quiet. Most of these never become one of its `earlier` snapshots. */
  isQuiet: z.boolean().optional(),
  /** It was taken to keep the state that a promotion, a rollback or a boot is about to replace. */
  isToBeReplaced: z.boolean().optional(),
});
export type SnapshotPointer = z.infer<typeof SnapshotPointer>;

/** A command that has started and blocks no later one. */
const Pending = z.discriminatedUnion('kind', [
  z.object({ kind: z.literal('evict'), cause: Cause }),
  z.object({
    kind: z.literal('exec'),
    cause: Cause,
    encoding: Encoding,
    live: z.boolean(),
    timeoutMs: z.number().nullable(),
    finished: z.boolean(),
    /** It changes nothing in the VM. */
    onlyReads: z.boolean().optional(),
  }),
]);
export type Pending = z.infer<typeof Pending>;
export type PendingExec = Extract<Pending, { kind: 'exec' }>;

/** Names one start of `command`. A guest restarts its agent when it is given another. */
const agent = z.string().nullable();

/** What `keepalive: auto` chooses from. */
const Rhythm = z.object({
  /** From the end of a message to the arrival of the next, oldest first. */
  gapsMs: z.array(z.number()),
  quietSinceMs: z.number().nullable(),
  captureMs: z.number(),
  wakeMs: z.number(),
});
export type Rhythm = z.infer<typeof Rhythm>;

export const NO_RHYTHM: Rhythm = { gapsMs: [], quietSinceMs: null, captureMs: 0, wakeMs: 0 };

/** A sleeping VM has nothing to do for this message until one of these signals comes, or that time. */
const Parked = z.object({ position: Position, keys: z.array(Key), untilMs: z.number().nullable() });
export type Parked = z.infer<typeof Parked>;

/** One option, or one variable of `env`, that a replacement changed. A value that is missing was not set. */
const OptionChange = z.object({
  option: z.string(),
  variable: z.string().optional(),
  from: z.unknown().optional(),
  to: z.unknown().optional(),
});
export type OptionChange = z.infer<typeof OptionChange>;

/** What the VM was when it had these `earlier` or `kept` snapshots. */
const Past = z.object({
  snapshots: z.array(Name),
  template: TemplateVersion,
  agent,
  ...Options.pick({ command: true, cwd: true, memoryMib: true }).shape,
  /** From the other options that it had then to those that it has had since its latest replacement. */
  changes: z.array(OptionChange),
  filesOnly: z.boolean().optional(),
  ...Provenance.shape,
});
export type Past = z.infer<typeof Past>;

const VmData = z.object({
  uid: z.string(),
  state: VmState,
  createdAt: z.iso.datetime(),
  /** Of the request that created it. */
  requestDigest: Digest,
  template: TemplateVersion,
  parent: Parent.nullable(),
  options: Options,
  agent,
  generation: Generation.nullable(),
  /** Of its latest event. */
  sequence: z.int().min(0),
  nextReason: RestoreReason,
  local: SnapshotPointer,
  stored: SnapshotPointer,
  pending: z.array(Pending),
  /** Execs whose changes the local snapshot lacks, and the stored one. */
  unsavedExecs: z.int().min(0),
  unstoredExecs: z.int().min(0),
  error: ErrorBody.nullable(),
  /** The uid of the VM that its line of forks began with, if that is another. */
  family: z.string().optional(),
  /** The counter of the latest generation that was not a plain wake. Nothing that the guest did since is undone. */
  run: z.int().optional(),
  parked: Parked.optional(),
  /** It went to sleep with work unfinished. */
  caught: z.boolean().optional(),
  nextTemplate: TemplateVersion.optional(),
  upgradeError: ErrorBody.optional(),
  rhythm: Rhythm.optional(),
  earlier: z.array(Earlier).optional(),
  kept: z.array(Kept).optional(),
  pasts: z.array(Past).optional(),
  /** The named snapshots, by the start of their digests, since which it has done no work. It had this agent then. */
  unchangedSince: z.object({ digests: z.array(z.string()), agent }).optional(),
  /** The `vm.promote` that has replaced its state, and has yet to delete the forks and give its result. */
  promotedBy: Position.optional(),
  /** The first has the lock of `vm.lock`, and the others wait. Times are on the bus's clock. */
  lockHolders: z.array(z.object({ holder: Name, untilMs: z.number() })).optional(),
  losses: z.array(Loss).optional(),
  /** It is deleted, and what it had elsewhere on the bus has yet to be freed. */
  isClearOwed: z.boolean().optional(),
  unplaced: ErrorBody.optional(),
  /** The host that last ran it, and so is likely to have its snapshot. */
  lastHost: z.string().optional(),
  /** A drain or a loss has stopped it, and it is to go on though it has no message. */
  isWakeOwed: z.boolean().optional(),
  /** On the wall clock. Its `ttl` counts from here while it sleeps. */
  idleSinceMs: z.number().optional(),
  /** Of the large results in its journal of effects. */
  effectBytes: z.int().optional(),
  /** On the wall clock. */
  deleteAtMs: z.number().optional(),
  /** The processes of the snapshot that it was created from must not run. */
  filesOnly: z.boolean().optional(),
  ...Provenance.shape,
});
export type VmData = z.infer<typeof VmData>;

/** A success is completed with the VM's view when it is published. */
export const OwedResult = z.object({
  cause: Cause,
  snapshot: Snapshot.optional(),
  memoryLost: z.boolean().optional(),
  ...Replaced.shape,
  ahead: z.int().optional(),
  wasWaiting: z.boolean().optional(),
  message: Name.nullable().optional(),
  effect: Effect.omit({ result: true }).optional(),
  error: ErrorBody.optional(),
});
export type OwedResult = z.infer<typeof OwedResult>;

/** One for each name that was ever addressed. It outlives the VMs of that name. */
export const VmRecord = z.object({
  format: z.literal(1),
  name: Name,
  owner: z.string().nullable(),
  /** Raised by every claim. */
  epoch: z.int().min(0),
  /** The latest command and message that are done with. */
  control: Position,
  inbox: Position,
  /** How far `inbox` has ever come. It is ahead only while a recovery replays. */
  answered: Position,
  /** Failed attempts at one message. The `excused` among them were held up by the host, and are not the agent's fault. */
  attempts: z
    .object({ position: Position, failed: z.int(), excused: z.int().optional(), error: ErrorBody })
    .nullable(),
  vm: VmData.nullable(),
  /** What the latest change owes the bus. It is published before the next change is made. */
  outbox: z.object({ events: z.array(CloudEvent), results: z.array(OwedResult) }),
});
export type VmRecord = z.infer<typeof VmRecord>;

export const SnapshotRecord = Snapshot.omit({ heldSecrets: true }).extend({
  format: z.literal(1),
  options: Options,
  agent,
  family: z.string().optional(),
  ...Provenance.shape,
  /** The VMs that it was taken for. With these, it is deleted with its last fork. */
  forks: z.array(Name).optional(),
  takenBy: Position,
  deletedBy: Position.nullable(),
  /** It is deleted, and its options have been removed. */
  isEmptied: z.boolean().optional(),
});
export type SnapshotRecord = z.infer<typeof SnapshotRecord>;

/** An entry of the index of forks. */
export const ForkRecord = z.object({ format: z.literal(1), name: Name, uid: z.string(), parent: Parent });
export type ForkRecord = z.infer<typeof ForkRecord>;

const TemplateEntry = z.object({
  version: z.int().min(1),
  digest: Digest,
  /** Sums up what it was made from. */
  recipe: Digest,
  options: Options,
  agent: z.string().optional(),
  ready: Readiness.optional(),
  createdAt: z.iso.datetime().optional(),
  /** A deleted version stays, so that its number is not used again and its VMs can be upgraded. */
  deletedBy: Position.optional(),
});
export type TemplateEntry = z.infer<typeof TemplateEntry>;

export const TemplateRecord = z.object({
  format: z.literal(1),
  name: Name,
  /** Oldest first. */
  versions: z.array(TemplateEntry),
});
export type TemplateRecord = z.infer<typeof TemplateRecord>;

export const DeadLetter = z.object({
  format: z.literal(1),
  vm: z.string(),
  uid: z.string().nullable(),
  id: Name,
  subject: z.string(),
  headers: z.array(z.tuple([z.string(), z.string()])),
  error: ErrorBody,
  attempts: z.int(),
  /** The subject that holds the message's bytes. */
  body: z.string(),
});
export type DeadLetter = z.infer<typeof DeadLetter>;

/** Leaves out the values of `env`, which may be secret. */
export function viewOf({ name, owner, vm }: VmRecord): Vm | undefined {
  if (!vm) return undefined;
  const { uid, state, generation, createdAt, template, parent, error } = vm;
  const { env, ...options } = vm.options;
  const snapshots = { local: vm.local.digest, stored: vm.stored.digest };
  const host = state === 'deleted' ? null : owner;
  return {
    name,
    uid,
    state,
    host,
    generation,
    createdAt,
    template,
    parent,
    snapshots,
    error,
    deleteAt: toTime(vm.deleteAtMs),
    earlier: vm.earlier ?? [],
    kept: vm.kept ?? [],
    losses: vm.losses ?? [],
    unplaced: vm.unplaced ?? null,
    ...options,
    envNames: Object.keys(env),
    heldSecrets: heldSecretsOf(vm),
    waitingFor: vm.parked?.keys ?? [],
    nextTemplate: vm.nextTemplate ?? null,
    upgradeError: vm.upgradeError ?? null,
  };
}

export function snapshotViewOf(record: SnapshotRecord): Snapshot {
  return Snapshot.parse({ ...record, heldSecrets: heldSecretsOf(record) });
}

/** What stays of a deleted version. */
export function emptiedVersion(entry: TemplateEntry): TemplateEntry {
  return { ...entry, options: DEFAULT_OPTIONS, ready: undefined };
}
