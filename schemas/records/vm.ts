// The record that the bus keeps for each VM. This is a stored format: a change needs a new `format` and a migration.
import { z } from 'zod';
import { Encoding } from '../commands/fields.js';
import { ErrorBody } from '../errors.js';
import { CloudEvent, EVENT_DATA, RestoreReason } from '../events/events.js';
import { PostedList } from '../guest/other-agents.js';
import { toTime } from '../values/duration.js';
import { Digest, Key, Name } from '../values/names.js';
import { Options } from '../values/options.js';
import { Earlier, Generation, Kept, Link, Loss, Parent, TemplateVersion, type Vm } from '../values/views.js';
import { Cause } from './cause.js';
import { StoredLink } from './link.js';
import { Position } from './position.js';
import { heldSecretsOf, Provenance } from './provenance.js';
import { EndedTunnel, OpenTunnel } from './tunnel.js';

const SnapshotPointer = z.object({
  digest: Digest,
  name: Name.optional(),
  /** The VM's `inbox` cursor at the capture. The messages after it are replayed in a recovery. */
  inbox: Position,
  /** The snapshot came from a template, a fork or a rollback, so the work in progress in it is cancelled at the restore. */
  foreign: z.boolean(),
  takenAt: z.iso.datetime().optional(),
  /** The snapshot was taken because the VM went quiet. Most such snapshots are never listed in `earlier`. */
  isQuiet: z.boolean().optional(),
  /** The snapshot keeps the state that a promotion, a rollback or a boot is about to replace. */
  isToBeReplaced: z.boolean().optional(),
});
export type SnapshotPointer = z.infer<typeof SnapshotPointer>;

/** The digest in a new fork's `stored` until its first snapshot is in the store. No snapshot has it, so none is restored in its place. */
export const NO_SNAPSHOT = '0'.repeat(64);

/** A `vm.fork` that has its capture. `taken` is the event that is due once the snapshot is stored. */
const Forking = z.object({ cause: Cause, taken: EVENT_DATA['snapshot.taken'].extend({ snapshot: Name }) });
export type Forking = z.infer<typeof Forking>;

/** A command that has started and blocks no later one. */
const Pending = z.discriminatedUnion('kind', [
  z.object({ kind: z.literal('evict'), cause: Cause }),
  z.object({
    kind: z.literal('exec'),
    cause: Cause,
    encoding: Encoding,
    live: z.boolean(),
    timeoutMs: z.number().nullable(),
    /** `exec.finished` has been recorded, and only the result is still to be published. */
    finished: z.boolean(),
    /** The exec changes nothing in the VM. */
    onlyReads: z.boolean().optional(),
  }),
]);
export type Pending = z.infer<typeof Pending>;
export type PendingExec = Extract<Pending, { kind: 'exec' }>;

/** An id for one start of the agent's `command`. A guest restarts its agent when it is given a different id. */
const agent = z.string().nullable();

/** The measurements from which `keepalive: auto` chooses how long a VM stays awake. */
const Rhythm = z.object({
  /** The times from the end of a message to the arrival of the next, oldest first. */
  gapsMs: z.array(z.number()),
  /** When the latest message ended. Null before the first. */
  quietSinceMs: z.number().nullable(),
  /** Moving averages of how long a capture and a wake take. Each is 0 until it has been measured. */
  captureMs: z.number(),
  wakeMs: z.number(),
});
export type Rhythm = z.infer<typeof Rhythm>;

export const NO_RHYTHM: Rhythm = { gapsMs: [], quietSinceMs: null, captureMs: 0, wakeMs: 0 };

/**
 * A message that waits for one of the signals `keys`, for all of one list of `answers`, or until `untilMs`. It does not
 * wake its VM before then.
 */
const Parked = z.object({
  position: Position,
  keys: z.array(Key),
  answers: z.array(PostedList).optional(),
  untilMs: z.number().nullable(),
});
export type Parked = z.infer<typeof Parked>;

/** A message that the agent has set aside. It stays in the inbox's stream for as long as it has this entry. */
const Aside = z.object({
  position: Position,
  id: Name,
  /** The attempt that set it aside, and how many outbox messages that had published. */
  attempt: z.int(),
  published: z.int(),
  /** Absent once the message has been brought back. */
  wait: z.object({ key: Key, index: z.int(), untilMs: z.number().nullable() }).optional(),
  /** The inbox sequence of each message that has brought it back. */
  returns: z.array(z.int()),
});
export type Aside = z.infer<typeof Aside>;

/** One option, or one variable of `env`, that changed `from` one value `to` another. A missing value was not set. */
const OptionChange = z.object({
  option: z.string(),
  variable: z.string().optional(),
  from: z.unknown().optional(),
  to: z.unknown().optional(),
});
export type OptionChange = z.infer<typeof OptionChange>;

/** The template, agent and options that the VM had in the `earlier` or `kept` snapshots that `snapshots` names. */
const Past = z.object({
  snapshots: z.array(Name),
  template: TemplateVersion,
  agent,
  ...Options.pick({ command: true, http: true, cwd: true, memoryMib: true }).shape,
  /** How the VM's other options changed between then and its latest promotion, rollback, boot or upgrade. */
  changes: z.array(OptionChange),
  filesOnly: z.boolean().optional(),
  ...Provenance.shape,
});
export type Past = z.infer<typeof Past>;

/** The fields that a VM has in every state. */
const AnyVm = z.object({
  uid: z.string(),
  createdAt: z.iso.datetime(),
  /** A hash of the request that created the VM, by which a repeat of that request is known. */
  requestDigest: Digest,
  template: TemplateVersion,
  parent: Parent.nullable(),
  options: Options,
  agent,
  /** Null until the VM's first restore. */
  generation: Generation.nullable(),
  /** The protocol of the guest that the latest restore started. Hosts that had only protocol 1 left it out. */
  guestProtocol: z.int().optional(),
  /** The number of the VM's latest event. */
  sequence: z.int().min(0),
  /** The `reason` of the VM's next restore. */
  nextReason: RestoreReason,
  /** The latest snapshot, which may be only on the owner's disk, and the latest one that is in the store. */
  local: SnapshotPointer,
  stored: SnapshotPointer,
  pending: z.array(Pending),
  /** How many execs and tunnels made changes that `local` lacks, and how many more made changes that `stored` lacks. */
  unsavedExecs: z.int().min(0),
  unstoredExecs: z.int().min(0),
  /** Why the VM failed, or could not be snapshotted. */
  error: ErrorBody.nullable(),
  /** For a fork, the uid of the VM that its line of forks began with. */
  family: z.string().optional(),
  /** The counter of the latest generation that was not a plain wake. While it stays the same, no work of the guest's was undone. */
  run: z.int().optional(),
  /** The template that the next wake upgrades the VM to, and why the latest upgrade failed. */
  nextTemplate: TemplateVersion.optional(),
  upgradeError: ErrorBody.optional(),
  rhythm: Rhythm.optional(),
  /** Older automatic snapshots, and those of states that were replaced. `pasts` has the options that go with both. */
  earlier: z.array(Earlier).optional(),
  kept: z.array(Kept).optional(),
  pasts: z.array(Past).optional(),
  /** The named snapshots since which the VM has done no work, as digest prefixes. The list is void once `agent` changes. */
  unchangedSince: z.object({ digests: z.array(z.string()), agent }).optional(),
  /** The `vm.promote` that has replaced the VM's state, and has yet to delete the forks and give its result. */
  promotedBy: Position.optional(),
  /** The first holder has the lock of `vm.lock`, and the others wait. Times are on the bus's clock. */
  lockHolders: z.array(z.object({ holder: Name, untilMs: z.number() })).optional(),
  /** The latest times that the VM's machine was lost, newest first. */
  losses: z.array(Loss).optional(),
  /** A snapshot of only the disk of a guest that has ended, and the `inbox` cursor then. The next start boots from it. */
  crashedDisk: SnapshotPointer.pick({ digest: true, inbox: true }).optional(),
  /** How many restarts of the agent have had their event in the run `run`, by their reason. */
  agentRestarts: z.object({ run: z.int(), counts: z.record(z.string(), z.int()) }).optional(),
  /** Why no host can start the VM now. */
  unplaced: ErrorBody.optional(),
  /** The host that last ran the VM, and so is likely to have its snapshot. */
  lastHost: z.string().optional(),
  /** The total size of the VM's effect results that are over `LIMITS.smallResultBytes`. */
  effectBytes: z.int().optional(),
  /** The deadline that `deleteAfter` set, on the wall clock. */
  deleteAtMs: z.number().optional(),
  /** The message that has been answered, and after which the VM is to be deleted. */
  lastMessage: Cause.optional(),
  asides: z.array(Aside).optional(),
  /** The VM whose agent started this one. `root` is the uid of the first of that line, and `depth` counts from 1. */
  spawnedBy: z.object({ vm: Name, uid: z.string(), root: z.string(), depth: z.int() }).optional(),
  /** A deleted VM keeps them until their entries in the index have been removed. */
  links: z.array(StoredLink).optional(),
  tunnels: z.array(OpenTunnel).optional(),
  /** The latest tunnels that ended unasked, newest first, so that their clients can be told why. */
  endedTunnels: z.array(EndedTunnel).optional(),
  /** The processes of the snapshot that the VM was created from must not run. */
  filesOnly: z.boolean().optional(),
  ...Provenance.shape,
});

/** How a VM was left when its machine stopped. The next restore clears these fields. */
const StopNotes = z.object({
  parked: Parked.optional(),
  /** The VM went to sleep with a message unfinished. */
  caught: z.boolean().optional(),
  /** A drain or a loss stopped the VM, so it is to be woken even if it has no message. */
  isWakeOwed: z.boolean().optional(),
  /** The `ttl` of a sleeping VM counts from this time, on the wall clock. */
  idleSinceMs: z.number().optional(),
});
export type StopNotes = z.infer<typeof StopNotes>;

const StoppedVm = AnyVm.extend(StopNotes.shape);
const AwakeVm = AnyVm.extend({ state: z.enum(['running', 'hibernating']), generation: Generation });
const HibernatedVm = StoppedVm.extend({ state: z.literal('hibernated'), generation: Generation });
const UnstartedVm = StoppedVm.extend({ state: z.enum(['starting', 'failed']) });
const DeletedVm = StoppedVm.extend({
  state: z.literal('deleted'),
  /** The deleted VM's other data on the bus has yet to be freed. */
  isClearOwed: z.boolean().optional(),
});

export type AwakeVm = z.infer<typeof AwakeVm> & Partial<Record<keyof StopNotes, never>>;
export type LiveVm = AwakeVm | z.infer<typeof HibernatedVm | typeof UnstartedVm>;
export type VmData = LiveVm | z.infer<typeof DeletedVm>;
const VmData: z.ZodType<VmData> = z.discriminatedUnion('state', [
  AwakeVm,
  HibernatedVm,
  UnstartedVm,
  DeletedVm,
]);

/** An unpublished result, with its command's own fields. The VM's view is added to a success when it is published. */
const OwedResult = z.looseObject({ cause: Cause, error: ErrorBody.optional() });
export type OwedResult = z.infer<typeof OwedResult>;

/** There is one record for each name that was ever addressed. It outlives the VMs of that name. */
export const VmRecord = z.object({
  format: z.literal(1),
  name: Name,
  /** The id of the host that owns the VM, or null if none does. */
  owner: z.string().nullable(),
  /** Goes up by one each time that a host claims the VM, so an earlier owner can tell that it was replaced. */
  epoch: z.int().min(0),
  /** The cursors: the latest command and the latest message that have been dealt with. */
  control: Position,
  inbox: Position,
  /** How far `inbox` has ever come. It is ahead only while a recovery replays. */
  answered: Position,
  /** Failed attempts at one message. The `excused` among them were held up by the host, and are not the agent's fault. */
  attempts: z
    .object({ position: Position, failed: z.int(), excused: z.int().optional(), error: ErrorBody })
    .nullable(),
  vm: VmData.nullable(),
  forking: z.array(Forking).optional(),
  /** The events and results of the latest change, which are published before the next change. This is not the agent's outbox. */
  outbox: z.object({ events: z.array(CloudEvent), results: z.array(OwedResult) }),
});
export type VmRecord = z.infer<typeof VmRecord>;

/** The VM as clients see it. Leaves out the values of `env`, which may be secret. */
export function viewOf(record: VmRecord & { vm: VmData }): Vm;
export function viewOf(record: VmRecord): Vm | undefined;
export function viewOf({ name, owner, vm }: VmRecord): Vm | undefined {
  if (!vm) return undefined;
  const { uid, state, generation, createdAt, template, parent, error } = vm;
  const { env, ...options } = vm.options;
  const snapshots = { local: vm.local.digest, stored: vm.stored.digest };
  const host = state === 'deleted' ? null : owner;
  const setAside = (vm.asides ?? []).flatMap(({ id, wait }) =>
    wait ? [{ id, key: wait.key, until: toTime(wait.untilMs ?? undefined) }] : [],
  );
  const waitingOn = [...new Set(vm.parked?.answers?.flat().map((posted) => posted.vm))];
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
    waitingFor: [...(vm.parked?.keys ?? []), ...setAside.map(({ key }) => key)],
    ...(waitingOn.length > 0 && { waitingOn }),
    ...(setAside.length > 0 && { setAside }),
    ...(vm.spawnedBy && { spawnedBy: { vm: vm.spawnedBy.vm, uid: vm.spawnedBy.uid } }),
    ...(vm.links && state !== 'deleted' && { links: vm.links.map((link) => Link.parse(link)) }),
    nextTemplate: vm.nextTemplate ?? null,
    upgradeError: vm.upgradeError ?? null,
    ...(generation && (vm.guestProtocol ?? 1) === 1 && { hasOlderGuest: true }),
  };
}
