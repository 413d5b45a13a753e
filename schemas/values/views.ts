// VMs, snapshots, templates and dead letters as users see them, in results and in status answers.
import { z } from 'zod';
import { ErrorBody } from '../errors.js';
import { Digest, Key, LetterKey, LinkId, Name, Port } from './names.js';
import { Options } from './options.js';

const heldSecrets = z
  .array(Name)
  .default([])
  .describe('The secrets that may be in memory: the current ones, and any that the VM had before.');

export const VmState = z.enum(['starting', 'running', 'hibernating', 'hibernated', 'failed', 'deleted']);
export type VmState = z.infer<typeof VmState>;

/** One run of a VM. Each restore begins a new one, with a fresh random token. */
export const Generation = z.object({ token: z.string().regex(/^[0-9a-f]{32}$/), counter: z.int().min(1) });
export type Generation = z.infer<typeof Generation>;

export const TemplateVersion = z.object({ name: Name, version: z.int().min(1), digest: Digest });
export type TemplateVersion = z.infer<typeof TemplateVersion>;

export const Parent = z.object({ vm: Name, uid: z.string(), snapshot: Name, digest: Digest.optional() });

/** A fork in a family tree. A deleted fork stays listed for as long as it has descendants. */
export const Fork = z.object({ name: Name, uid: z.string(), state: VmState, parent: Parent });
export type Fork = z.infer<typeof Fork>;

/** One of a VM's older automatic snapshots. Pass its name to `restore` to go back to it. */
export const Earlier = z.object({
  name: Name,
  digest: Digest,
  takenAt: z.iso.datetime().optional(),
  replacedAt: z.iso.datetime(),
});
export type Earlier = z.infer<typeof Earlier>;

/** A VM's state from before a promotion, rollback, boot or upgrade. Pass its name to `restore` to go back to it. */
export const Kept = Earlier.extend({
  reason: z.enum(['promotion', 'rollback', 'boot', 'upgrade']),
  template: TemplateVersion,
  error: ErrorBody.optional().describe(
    'Why the VM could not be captured. This is then its last snapshot, without later changes.',
  ),
});
export type Kept = z.infer<typeof Kept>;

/** A time when the VM's machine was lost, and it went back to a snapshot or was booted from its disk. */
export const Loss = z.object({
  at: z.iso.datetime(),
  since: z.iso.datetime().optional().describe("When the VM's last snapshot was taken."),
  execs: z.int().describe('How many execs and file writes were undone. Messages are replayed.'),
  reason: z.string(),
  replaced: Name.optional().describe(
    'Set if the VM kept its files and lost its memory: the kept snapshot that has the memory.',
  ),
});
export type Loss = z.infer<typeof Loss>;

/** A URL that leads to a port in a VM. */
export const Link = z.object({
  id: LinkId,
  url: z.string().describe("The link's address, without its token."),
  port: Port,
  public: z.boolean(),
  createdAt: z.iso.datetime(),
  expiresAt: z.iso.datetime().optional(),
});
export type Link = z.infer<typeof Link>;

/** A link as its maker gets it. The token is not shown again. */
export const NewLink = Link.extend({
  url: z.string().describe("The link's address, with its token if it is private."),
  token: z.string().optional().describe('For the header Torpor-Token. A public link has none.'),
});
export type NewLink = z.infer<typeof NewLink>;

export const Vm = z.object({
  name: Name,
  uid: z.string(),
  state: VmState,
  host: z
    .string()
    .nullable()
    .describe('The host that owns the VM. Null once a hibernated VM is in the store.'),
  generation: Generation.nullable().describe('The run that the latest restore began.'),
  createdAt: z.iso.datetime(),
  template: TemplateVersion,
  parent: Parent.nullable().describe('The VM and snapshot that this VM was forked from.'),
  spawnedBy: z
    .object({ vm: Name, uid: z.string() })
    .optional()
    .describe('The VM whose agent started this one. This VM is deleted with it.'),
  snapshots: z
    .object({ local: Digest, stored: Digest })
    .describe(
      "The VM's latest snapshot on its host's disk, and its latest in the store. That is all zeros for a new fork whose first snapshot is not stored yet.",
    ),
  error: ErrorBody.nullable().describe('Why the VM failed, or could not be snapshotted.'),
  deleteAt: z.iso.datetime().optional().describe('When the VM will be deleted, even if it is busy.'),
  earlier: z.array(Earlier).describe('Older automatic snapshots, newest first.'),
  kept: z
    .array(Kept)
    .default([])
    .describe('The states that promotions, rollbacks, boots and upgrades replaced, newest first.'),
  losses: z.array(Loss).default([]).describe('The latest times that the machine was lost, newest first.'),
  unplaced: ErrorBody.nullable().describe('Why no host starts the VM, although it has work.'),
  ...Options.omit({ env: true }).shape,
  envNames: z.array(z.string()),
  heldSecrets,
  waitingFor: z
    .array(Key)
    .describe(
      'The signals that the agent was waiting for when it went to sleep, and that messages are set aside for.',
    ),
  waitingOn: z
    .array(Name)
    .optional()
    .describe('The VMs whose answers the agent was waiting for when it went to sleep.'),
  setAside: z
    .array(z.object({ id: Name, key: Key, until: z.iso.datetime().optional() }))
    .optional()
    .describe(
      'The messages that the agent has set aside, oldest first, each with the signal that it waits for.',
    ),
  links: z.array(Link).optional().describe('Oldest first. Some may have expired.'),
  nextTemplate: TemplateVersion.nullable().describe('The template that the next wake upgrades the VM to.'),
  upgradeError: ErrorBody.nullable().describe('Why the latest upgrade failed.'),
  hasOlderGuest: z
    .boolean()
    .optional()
    .describe('The VM has the guest programs of an earlier release. A boot gives it the current ones.'),
});
export type Vm = z.infer<typeof Vm>;

export const Snapshot = z.object({
  name: Name,
  digest: Digest,
  vm: Name,
  uid: z.string(),
  createdAt: z.iso.datetime(),
  template: TemplateVersion,
  expiresAt: z.iso.datetime().optional(),
  isStoring: z
    .boolean()
    .optional()
    .describe('The snapshot of a "vm.fork" is still only on the host that took it.'),
  heldSecrets,
});
export type Snapshot = z.infer<typeof Snapshot>;

export const Template = TemplateVersion.extend({
  createdAt: z.iso.datetime().optional(),
  options: Options.omit({ env: true }),
});
export type Template = z.infer<typeof Template>;

/** A dead letter: a message that Torpor gave up delivering. `readLetter` returns its headers and body. */
export const Letter = z.object({
  vm: z.string(),
  letter: LetterKey,
  id: Name,
  sentAt: z.iso.datetime(),
  attempts: z.int(),
  error: ErrorBody,
});
export type Letter = z.infer<typeof Letter>;

export const LogPiece = z.object({ seq: z.int(), time: z.iso.datetime(), text: z.string() });
export type LogPiece = z.infer<typeof LogPiece>;
