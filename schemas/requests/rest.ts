// What the REST API takes and gives, where the bus has no schema for it.
import { z } from 'zod';
import { CreateVm, Encoding, ExecVm, PromoteVm, UpdateVm, Verdict } from '../commands/table.js';
import { durationMs, PositiveDuration } from '../values/duration.js';
import { LIMITS, MIB } from '../limits.js';
import { Name } from '../values/names.js';
import { Argument, CommandLine } from '../values/options.js';
import { ExecExit } from '../guest/processes.js';
import { Failure, Replaced, WasWaiting } from '../commands/results.js';
import { Generation, Vm, VmState } from '../values/views.js';

/** `docs/api.md` lists them. */
export const API_LIMITS = {
  jsonBytes: LIMITS.commandBytes,
  fileBytes: 64 * 1024 * MIB,
  /** The bodies of all requests in progress, less files, which are not held. */
  heldBytes: 256 * MIB,
  /** How far a body may fall behind the least rate. */
  bodyLagMs: 5000,
  bodyBytesPerSecond: 16 * 1024,
  streams: 1000,
  heartbeatMs: 10_000,
  /** For a reader that takes nothing. */
  stallMs: 60_000,
  branchOutputCharacters: 4096,
} as const;

/** The version of the OpenAPI and AsyncAPI documents. */
export const API_VERSION = '1.0.0';

export const Wait = PositiveDuration.refine(
  (text) => durationMs(text) <= durationMs('24h'),
  'must be at most "24h"',
).describe('How long to wait for the outcome, at most "24h". The request stays queued afterwards.');

export const Flag = z.stringbool({ truthy: ['true', '1', ''], falsy: ['false', '0'] });
export const Count = z.coerce.number().int().min(0);
export const GuestPath = Argument.min(1).max(4096).describe("A relative path starts from the VM's cwd.");

export const RunCommand = z
  .strictObject(ExecVm.shape)
  .omit({ vm: true, live: true, background: true })
  .refine((body) => body.encoding !== 'base64' || z.base64().safeParse(body.stdin ?? '').success, {
    path: ['stdin'],
    error: 'is not base64',
  });
export type RunCommand = z.infer<typeof RunCommand>;

export const StartProcess = RunCommand.safeExtend({
  id: Name.optional().describe('Without it, one is made up.'),
});

export const Output = z.object({ data: z.string().describe('In the "encoding" that was asked for.') });
export const Exit = ExecExit.extend({ truncated: z.boolean().describe('Some output was no longer kept.') });

export const Chunk = Output.extend({ index: z.int(), attempt: z.int() });
export const Answer = Output.extend({
  id: Name,
  contentType: z.string().optional(),
  generation: Generation,
  attempt: z.int(),
});
export const EncodingOfEvents = Encoding.optional().describe('Of "data". The default is "utf8".');

const FileType = z.enum(['file', 'dir', 'symlink', 'other']);
export const FileInfo = z.object({
  name: z.string(),
  path: z.string(),
  type: FileType,
  size: z.int(),
  mode: z.int(),
  modifiedTime: z.iso.datetime(),
  symlinkTarget: z.string().optional(),
});

/** The gateway sets `caller` from the token, so no request may hold it. */
export const NewVm = z.strictObject(CreateVm.shape).omit({ caller: true });
export const VmChanges = UpdateVm.omit({ vm: true, caller: true });
export type VmChanges = z.infer<typeof VmChanges>;

const ForkCount = z.int().min(1).max(LIMITS.forks);
const BranchOptions = NewVm.omit({ vm: true, template: true, snapshot: true });

export const ForkVm = BranchOptions.extend({
  count: ForkCount.optional().describe('The default is 1, or the number of "names".'),
  names: z.array(Name).min(1).max(LIMITS.forks).optional(),
  snapshotTtl: PositiveDuration.optional().describe('By default the snapshot is deleted with its last fork.'),
});

export const Forked = z.object({
  snapshot: Name,
  children: z.array(z.union([z.object({ name: Name, ok: z.literal(true) }), Failure.extend({ name: Name })])),
});

export const Promotion = PromoteVm.pick({ force: true, keep: true });
export const RestoredVm = Vm.extend(Replaced.shape);
export const SignalledVm = Vm.extend({ wasWaiting: WasWaiting.optional() });

export const Tree = z.object({
  name: Name,
  uid: z.string(),
  state: VmState,
  snapshot: Name.nullable().describe('What it was forked from.'),
  get forks(): z.ZodArray<typeof Tree> {
    return z.array(Tree);
  },
});

export const Race = z.strictObject({
  run: z
    .array(CommandLine)
    .min(1)
    .max(LIMITS.forks)
    .describe('The branches take these in turn. Each has its number, from 1, in TORPOR_BRANCH.'),
  score: CommandLine,
  scoreBy: z
    .enum(['exit', 'output'])
    .optional()
    .describe('"score" passes with code 0. With "output", the highest number on its last line wins.'),
  count: ForkCount.optional().describe('The default is one branch for each of "run".'),
  first: z.boolean().optional().describe('Stop the others as soon as one passes.'),
  stopLoops: z.boolean().optional().describe('Stop a branch whose lines loop, or that is silent for 5m.'),
  force: z.boolean().optional().describe('Promote the winner even if the VM has changed during the race.'),
  merge: GuestPath.optional().describe("Merge this folder of the winner's, in place of promoting it."),
  timeout: PositiveDuration.optional().describe('The default is "1h".'),
  options: BranchOptions.omit({ deleteAfter: true }).optional(),
});
export type Race = z.infer<typeof Race>;

export const Branch = Verdict.omit({ race: true }).extend({
  name: Name,
  index: z.int(),
  output: z.string().describe('The end of what its commands wrote.'),
});
export type Branch = z.infer<typeof Branch>;
export const Raced = z.object({
  id: Name,
  winner: Name.nullable().describe('Without one, the VM is as it was.'),
  branches: z.array(Branch),
  ...Replaced.shape,
});
export type Raced = z.infer<typeof Raced>;

export const Diff = z.strictObject({
  folder: GuestPath,
  exclude: z.array(Argument.min(1)).max(256).optional().describe('Such as "node_modules" or "*.log".'),
});

const Side = z.enum(['parent', 'branch']);
export const Merge = Diff.extend({
  dryRun: z.boolean().optional(),
  resolve: z
    .record(z.string(), z.union([Side, z.strictObject({ content: z.string() })]))
    .optional()
    .describe('By the path of a conflict.'),
  prefer: Side.optional().describe('For each conflict that "resolve" does not name.'),
});

export const Changes = z.object({
  changes: z.array(
    z.object({
      path: z.string(),
      change: z.enum(['added', 'modified', 'deleted']),
      type: FileType,
      mode: z.int().optional(),
      patch: z.string().optional(),
    }),
  ),
});

const Text = z.string().optional();
export const Refusal = Failure.extend({
  conflicts: z
    .array(
      z.object({
        path: z.string(),
        kind: z.enum(['content', 'deleted', 'type']),
        ...{ base: Text, parent: Text, branch: Text, marked: Text },
      }),
    )
    .optional()
    .describe('Of a merge.'),
});
