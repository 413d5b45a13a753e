// The REST API's limits, and those of its requests and responses that no command declares.
import { z } from 'zod';
import { Encoding, Verdict } from '../commands/fields.js';
import { NewVm } from '../commands/vm/create.js';
import { ExecVm } from '../commands/vm/exec.js';
import { ForkCommand, vmFork } from '../commands/vm/fork.js';
import { PromoteVm } from '../commands/vm/promote.js';
import { durationMs, PositiveDuration } from '../values/duration.js';
import { LIMITS, MIB } from '../limits.js';
import { OutboundLetterKey } from '../records/gateway.js';
import { LetterKey, LinkId, Name, TemplateReference, UNREADABLE_NAME } from '../values/names.js';
import { Argument, CommandLine } from '../values/options.js';
import { ExecExit } from '../guest/processes.js';
import { Failure, Replaced } from '../commands/results.js';
import { Generation, VmState } from '../values/views.js';

/** `docs/api.md` lists these limits. */
export const API_LIMITS = {
  jsonBytes: LIMITS.commandBytes,
  fileBytes: 64 * 1024 * MIB,
  /** The memory for the bodies of all requests in progress. Files are streamed, so they do not count. */
  heldBytes: 256 * MIB,
  /** How far a request's body may fall behind `bodyBytesPerSecond`. */
  bodyLagMs: 5000,
  bodyBytesPerSecond: 16 * 1024,
  streams: 1000,
  heartbeatMs: 10_000,
  /** A stream is closed when its client has read nothing for this long. */
  stallMs: 60_000,
  branchOutputCharacters: 4096,
} as const;

/** The version of the OpenAPI and AsyncAPI documents. */
export const API_VERSION = '1.0.0';

/** Every parameter that a route's path can have. */
export const PathParameters = z.object({
  vm: z.union([Name, z.literal(UNREADABLE_NAME)]),
  snapshot: Name,
  template: TemplateReference.describe('A name alone is every version.'),
  host: Name,
  process: Name,
  link: LinkId,
  letter: LetterKey,
  delivery: OutboundLetterKey.describe('The "letter" that the list of dead outbound letters shows.'),
  entry: z
    .string()
    .min(1)
    .describe('The "entry" that the list of deliveries shows, or the provider\'s own id.'),
  message: z.string().min(1).describe('Its id, or the Idempotency-Key that it was sent with.'),
});

export const IdempotencyKey = z.string().min(1).max(255);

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

export const StartProcess = RunCommand.safeExtend({
  id: Name.optional().describe("The process's id. By default one is made up."),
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
export const EncodingOfEvents = Encoding.optional().describe(
  'The encoding of each event\'s "data". The default is "utf8".',
);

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
export const FileEvent = z.object({
  name: z.string().describe('Relative to the watched folder.'),
  type: z.enum(['create', 'write', 'remove', 'rename', 'chmod']),
});

const ForkCount = z.int().min(1).max(LIMITS.forks);
const BranchOptions = NewVm.omit({ vm: true, template: true, snapshot: true });

export const ForkVm = BranchOptions.extend({
  count: ForkCount.optional().describe('The default is 1, or the number of "names".'),
  names: ForkCommand.shape.names,
  snapshotTtl: ForkCommand.shape.snapshotTtl,
});

export const ForkResult = vmFork.result.omit({ vm: true });

export const Promotion = PromoteVm.pick({ force: true, keep: true });

export const Tree = z.object({
  name: Name,
  uid: z.string(),
  state: VmState,
  snapshot: Name.nullable().describe('The snapshot that this VM was forked from.'),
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
export const RaceResult = z.object({
  id: Name,
  winner: Name.nullable().describe('Null if no branch won. The VM is then as it was.'),
  branches: z.array(Branch),
  ...Replaced.shape,
});
export type RaceResult = z.infer<typeof RaceResult>;

export const Diff = z.strictObject({
  folder: GuestPath,
  exclude: z
    .array(Argument.min(1))
    .max(256)
    .optional()
    .describe('Names to leave out, such as "node_modules" or "*.log".'),
});

const Side = z.enum(['parent', 'branch']);
const Resolution = z.union([Side, z.strictObject({ content: z.string() })]);
export const Merge = Diff.extend({
  dryRun: z.boolean().optional(),
  resolve: z.record(z.string(), Resolution).optional().describe('How to resolve each conflict, by its path.'),
  prefer: Side.optional().describe('The side that wins each conflict that "resolve" does not name.'),
});

const Change = z.object({
  path: z.string(),
  change: z.enum(['added', 'modified', 'deleted']),
  type: FileType,
  mode: z.int().optional(),
  patch: z.string().optional(),
});
export const Changes = z.object({ changes: z.array(Change) });

const Conflict = z.object({
  path: z.string(),
  kind: z.enum(['content', 'deleted', 'type']),
  base: z.string().optional(),
  parent: z.string().optional(),
  branch: z.string().optional(),
  marked: z.string().optional(),
});
export const Refusal = Failure.extend({
  conflicts: z.array(Conflict).optional().describe('The conflicts that stopped a merge.'),
});

/** The schemas that the OpenAPI document writes once, under these names. */
export const NAMED_SCHEMAS = { Tree, FileInfo, Branch, Changes, RunCommand };
