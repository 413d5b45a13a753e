import { z } from 'zod';
import { ErrorBody } from '../errors.js';
import { Digest, Key, LetterKey, Name } from './names.js';
import { Options } from './options.js';

const heldSecrets = z
  .array(Name)
  .default([])
  .describe('The secrets that its memory may hold: those that it has, and any that it had before.');

export const VmState = z.enum(['starting', 'running', 'hibernating', 'hibernated', 'failed', 'deleted']);
export type VmState = z.infer<typeof VmState>;

export const Generation = z.object({ token: z.string().regex(/^[0-9a-f]{32}$/), counter: z.int().min(1) });
export type Generation = z.infer<typeof Generation>;

export const TemplateVersion = z.object({ name: Name, version: z.int().min(1), digest: Digest });
export type TemplateVersion = z.infer<typeof TemplateVersion>;

export const Parent = z.object({ vm: Name, uid: z.string(), snapshot: Name, digest: Digest.optional() });

/** A fork in a family's tree. One that is deleted stays for as long as it has descendants. */
export const Fork = z.object({ name: Name, uid: z.string(), state: VmState, parent: Parent });
export type Fork = z.infer<typeof Fork>;

/** An automatic snapshot before a VM's latest. `vm.restore` of that VM takes its name. */
export const Earlier = z.object({ name: Name, digest: Digest, replacedAt: z.iso.datetime() });
export type Earlier = z.infer<typeof Earlier>;

/** A state that the VM had until something replaced it. `vm.restore` of that VM takes its name. */
export const Kept = Earlier.extend({
  reason: z.enum(['promotion', 'rollback', 'boot', 'upgrade']),
  template: TemplateVersion,
  error: ErrorBody.optional().describe("Why it is only the VM's last snapshot, and lacks what came after."),
});
export type Kept = z.infer<typeof Kept>;

/** A time when the VM's machine was lost, and it went back to a snapshot. */
export const Loss = z.object({
  at: z.iso.datetime(),
  since: z.iso.datetime().optional().describe('When that snapshot was taken.'),
  execs: z.int().describe('How many commands and writes of files were undone. Messages are replayed.'),
  reason: z.string(),
});
export type Loss = z.infer<typeof Loss>;

/** A VM's record as users see it. */
export const Vm = z.object({
  name: Name,
  uid: z.string(),
  state: VmState,
  host: z.string().nullable().describe('Its owner. A hibernated VM has none once its snapshot is stored.'),
  generation: Generation.nullable().describe('Of its latest restore.'),
  createdAt: z.iso.datetime(),
  template: TemplateVersion,
  parent: Parent.nullable().describe('What it was forked from.'),
  snapshots: z
    .object({ local: Digest, stored: Digest })
    .describe("Its latest snapshot on the host's disk, and its latest in the store."),
  error: ErrorBody.nullable().describe('Why it failed, or why it could not be snapshotted.'),
  deleteAt: z.iso.datetime().optional().describe('When it is deleted, whatever it is doing.'),
  earlier: z.array(Earlier).describe('Newest first.'),
  kept: z
    .array(Kept)
    .default([])
    .describe('What promotions, rollbacks, boots and upgrades replaced, newest first.'),
  losses: z.array(Loss).default([]).describe('Its latest losses of a machine, newest first.'),
  unplaced: ErrorBody.nullable().describe('Why it has work and no host starts it.'),
  ...Options.omit({ env: true }).shape,
  envNames: z.array(z.string()),
  heldSecrets,
  waitingFor: z.array(Key).describe('The signals that it went to sleep waiting for.'),
  nextTemplate: TemplateVersion.nullable().describe('What it is upgraded to at its next wake.'),
  upgradeError: ErrorBody.nullable().describe('Why its latest upgrade failed.'),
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
  heldSecrets,
});
export type Snapshot = z.infer<typeof Snapshot>;

export const Template = TemplateVersion.extend({
  createdAt: z.iso.datetime().optional(),
  options: Options.omit({ env: true }),
});
export type Template = z.infer<typeof Template>;

/** A dead letter without its headers and bytes. */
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
