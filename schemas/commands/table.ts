import { z } from 'zod';
import { Duration, durationMs, PositiveDuration } from '../values/duration.js';
import { EffectResult, EffectScope, jsonUpTo } from '../values/effects.js';
import { LIMITS } from '../limits.js';
import { Key, LetterKey, Name, TemplateReference, UNREADABLE_NAME } from '../values/names.js';
import { Argument, GivenEnv, GivenOptions, GuestCommand } from '../values/options.js';
import { Signal, TerminalSize, User } from '../guest/processes.js';

const deleteAfter = PositiveDuration.optional().describe(
  'Delete the VM this long from now, whatever it is doing, unless an update sets this again. Forks do not inherit it.',
);

const caller = Name.optional().describe(
  'A gateway sets this to the name of a token that is not an admin. The host then opens no private address, and widens no network policy that someone else set.',
);

export const CreateVm = z
  .strictObject({
    vm: Name,
    template: TemplateReference.optional().describe('The default is "default".'),
    snapshot: Name.optional().describe('Fork this snapshot instead of a template.'),
    filesOnly: z
      .boolean()
      .optional()
      .describe('End the agent and every other process that the snapshot has, before any runs.'),
    deleteAfter,
    caller,
    ...GivenOptions.shape,
  })
  .refine(
    (body) => body.template === undefined || body.snapshot === undefined,
    'give "template" or "snapshot", not both',
  );
export type CreateVm = z.infer<typeof CreateVm>;

export const TakeSnapshot = z.strictObject({
  vm: Name,
  snapshot: Name.optional().describe('Without it, a name is made up.'),
  ttl: PositiveDuration.optional().describe('How long until it is deleted. The default is "never".'),
  forks: z
    .array(Name)
    .min(1)
    .max(LIMITS.forks)
    .optional()
    .describe(
      "The VMs that will be created from it, each with the snapshot's name as the id of its request. The snapshot is deleted with its last fork.",
    ),
});
export type TakeSnapshot = z.infer<typeof TakeSnapshot>;

export const RestoreVm = z.strictObject({
  vm: Name,
  snapshot: Name.optional().describe('Continue from this snapshot instead of the latest state.'),
  boot: z
    .boolean()
    .optional()
    .describe('Start from the disk alone, as a rescue. Memory and processes are lost.'),
  lock: Name.optional().describe('Refuse the command unless this holder still has the lock of "vm.lock".'),
  caller,
});
export type RestoreVm = z.infer<typeof RestoreVm>;

export const PromoteVm = z.strictObject({
  vm: Name.describe('The parent, which continues from the fork.'),
  fork: Name,
  force: z.boolean().optional().describe('Promote even if the parent has changed since the fork.'),
  keep: z.boolean().optional().describe('Delete no fork.'),
  caller,
});
export type PromoteVm = z.infer<typeof PromoteVm>;

export const DEFAULT_LOCK_EXPIRY = '30s';

export const LockVm = z.strictObject({
  vm: Name,
  holder: Name.describe('A name that the caller makes up.'),
  action: z.enum(['take', 'renew', 'release']),
  expiry: PositiveDuration.refine((text) => durationMs(text) <= durationMs('1h'), 'must be at most 1h')
    .optional()
    .describe(
      `How long the holder keeps its place without a renewal. The default is "${DEFAULT_LOCK_EXPIRY}".`,
    ),
});
export type LockVm = z.infer<typeof LockVm>;

export const EvictVm = z.strictObject({
  vm: Name,
  force: z.boolean().optional().describe('Do not wait until the agent is quiescent.'),
});
export type EvictVm = z.infer<typeof EvictVm>;

export const UpdateVm = z.strictObject({
  vm: Name,
  template: TemplateReference.optional().describe("Applies at the next wake, and keeps the VM's files."),
  deleteAfter,
  caller,
  ...GivenOptions.shape,
});
export type UpdateVm = z.infer<typeof UpdateVm>;

export const Encoding = z.enum(['utf8', 'base64']);
export type Encoding = z.infer<typeof Encoding>;

export const DEFAULT_EXEC_TIMEOUT = '10m';

export const ExecVm = z
  .strictObject({
    vm: Name,
    command: GuestCommand,
    cwd: Argument.min(1).optional(),
    env: GivenEnv.optional(),
    timeout: PositiveDuration.optional().describe(`The default is "${DEFAULT_EXEC_TIMEOUT}".`),
    stdin: z.string().optional(),
    encoding: Encoding.optional().describe('Of stdin, stdout and stderr. The default is "utf8".'),
    live: z.boolean().optional().describe('Pass input and output of any size over live.exec.<vm>.<id>.'),
    user: User.optional().describe('The default is root.'),
    terminal: TerminalSize.optional().describe(
      'Run it on a terminal of this size. All its output is then stdout.',
    ),
    background: Name.optional().describe(
      'Leave it running under this id, and answer at once. Its timeout is then "never" by default.',
    ),
  })
  .refine((body) => body.live !== true || body.background === undefined, {
    path: ['background'],
    error: 'cannot be live: start it, and then attach with "vm.process"',
  })
  .refine((body) => body.encoding !== 'base64' || z.base64().safeParse(body.stdin ?? '').success, {
    path: ['stdin'],
    error: 'is not base64',
  })
  .refine((body) => body.live !== true || body.stdin === undefined, {
    path: ['stdin'],
    error: 'a live exec takes its input on its own subject',
  });
export type ExecVm = z.infer<typeof ExecVm>;
export type GivenExec = z.input<typeof ExecVm>;

export const ProcessAction = z.enum(['list', 'attach', 'signal', 'stop']);
export const DEFAULT_STOP_GRACE = '10s';

export const OnProcess = z
  .strictObject({
    vm: Name,
    action: ProcessAction,
    process: Name.optional().describe('Its id. Every action but "list" needs it.'),
    from: z
      .int()
      .min(0)
      .optional()
      .describe('For "attach": the offset in its output. The default is the oldest that is kept.'),
    signal: Signal.optional().describe('For "signal".'),
    grace: Duration.optional().describe(
      `For "stop": from SIGTERM until the kill. The default is "${DEFAULT_STOP_GRACE}".`,
    ),
  })
  .refine(({ action, process }) => (action === 'list') === (process === undefined), {
    path: ['process'],
    error: 'give it with every action but "list"',
  })
  .refine(({ action, signal }) => (action === 'signal') === (signal !== undefined), {
    path: ['signal'],
    error: 'give it with the action "signal", and no other',
  });
export type OnProcess = z.infer<typeof OnProcess>;

export const VERDICT_CHARACTERS = 500;
export const Verdict = z.object({
  race: Name.optional().describe('The same for all branches of one race.'),
  verdict: z.enum(['won', 'lost', 'failed', 'stopped']),
  score: z.number().optional(),
  reason: z.string().max(VERDICT_CHARACTERS).optional(),
});
export type Verdict = z.infer<typeof Verdict>;

const JudgeVm = z.strictObject({ vm: Name, ...Verdict.shape });

export const CancelMessage = z.strictObject({
  vm: Name,
  id: Name.optional().describe('Without it, the oldest message that has no answer.'),
});
export type CancelMessage = z.infer<typeof CancelMessage>;

export const SendSignal = z.strictObject({
  vm: Name,
  // No agent could wait on it, as a wait names its key in a URL.
  key: Key.refine(
    (key) => !/\p{Surrogate}/u.test(key),
    'has half of a character, so cut it between characters',
  ),
  data: jsonUpTo(LIMITS.signalBytes).optional(),
});
export type SendSignal = z.infer<typeof SendSignal>;

export const SettleEffect = z
  .strictObject({
    vm: Name,
    key: Key,
    scope: EffectScope.optional(),
    done: z.boolean().describe('Whether it happened. If not, the agent may perform it.'),
    result: EffectResult.optional(),
  })
  .refine(({ done, result }) => done || result === undefined, 'only an effect that is done has a "result"');
export type SettleEffect = z.infer<typeof SettleEffect>;

const ResendLetter = z.strictObject({ vm: Name, letter: LetterKey });
const DeleteLetter = z.strictObject({ vm: z.union([Name, z.literal(UNREADABLE_NAME)]), letter: LetterKey });
const DeleteTemplate = z.strictObject({
  template: TemplateReference.describe('A name alone is every version.'),
});

const DeleteVm = z.strictObject({ vm: Name });
const DeleteSnapshot = z.strictObject({ snapshot: Name });

/** Each command's subject and body. */
export const COMMANDS = {
  'vm.create': CreateVm,
  'snapshot.take': TakeSnapshot,
  'vm.restore': RestoreVm,
  'vm.promote': PromoteVm,
  'vm.lock': LockVm,
  'vm.evict': EvictVm,
  'vm.update': UpdateVm,
  'vm.exec': ExecVm,
  'vm.process': OnProcess,
  'vm.judge': JudgeVm,
  'vm.delete': DeleteVm,
  'vm.cancel': CancelMessage,
  'vm.signal': SendSignal,
  'effect.settle': SettleEffect,
  'snapshot.delete': DeleteSnapshot,
  'template.delete': DeleteTemplate,
  'letter.resend': ResendLetter,
  'letter.delete': DeleteLetter,
} as const;

export type CommandSubject = keyof typeof COMMANDS;
export type CommandBody<Subject extends CommandSubject> = z.input<(typeof COMMANDS)[Subject]>;

/** The commands that go through a VM's control lane. */
export const VmCommand = z.discriminatedUnion('subject', [
  z.object({ subject: z.literal('vm.create'), body: CreateVm }),
  z.object({ subject: z.literal('snapshot.take'), body: TakeSnapshot }),
  z.object({ subject: z.literal('vm.restore'), body: RestoreVm }),
  z.object({ subject: z.literal('vm.promote'), body: PromoteVm }),
  z.object({ subject: z.literal('vm.lock'), body: LockVm }),
  z.object({ subject: z.literal('vm.evict'), body: EvictVm }),
  z.object({ subject: z.literal('vm.update'), body: UpdateVm }),
  z.object({ subject: z.literal('vm.exec'), body: ExecVm }),
  z.object({ subject: z.literal('vm.process'), body: OnProcess }),
  z.object({ subject: z.literal('vm.judge'), body: JudgeVm }),
  z.object({ subject: z.literal('vm.delete'), body: DeleteVm }),
  z.object({ subject: z.literal('vm.cancel'), body: CancelMessage }),
  z.object({ subject: z.literal('vm.signal'), body: SendSignal }),
  z.object({ subject: z.literal('effect.settle'), body: SettleEffect }),
]);
export type VmCommand = z.infer<typeof VmCommand>;

/** The commands that need no VM's owner. */
export const BusCommand = z.discriminatedUnion('subject', [
  z.object({ subject: z.literal('snapshot.delete'), body: DeleteSnapshot }),
  z.object({ subject: z.literal('template.delete'), body: DeleteTemplate }),
  z.object({ subject: z.literal('letter.resend'), body: ResendLetter }),
  z.object({ subject: z.literal('letter.delete'), body: DeleteLetter }),
]);
export type BusCommand = z.infer<typeof BusCommand>;

/** What a command names, even if the rest of it is wrong. Its result goes there. */
export function namedBy(subject: string, body: unknown): string {
  const field = { 'snapshot.delete': 'snapshot', 'template.delete': 'template' }[subject] ?? 'vm';
  const value = new Map<string, unknown>(body instanceof Object ? Object.entries(body) : []).get(field);
  const name = field === 'template' && typeof value === 'string' ? value.split('@')[0] : value;
  return Name.safeParse(name).data ?? UNREADABLE_NAME;
}
