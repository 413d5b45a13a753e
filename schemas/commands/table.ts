// Lists every command, and derives the unions and types that the client, the worker and the gateway use.
import { z } from 'zod';
import { Name, UNREADABLE_NAME } from '../values/names.js';
import type { CommandDeclaration, Lane } from './declaration.js';
import type { Failure } from './results.js';
import { effectSettle } from './effect/settle.js';
import { letterDelete } from './letter/delete.js';
import { letterResend } from './letter/resend.js';
import { snapshotDelete } from './snapshot/delete.js';
import { snapshotTake } from './snapshot/take.js';
import { templateDelete } from './template/delete.js';
import { vmCancel } from './vm/cancel.js';
import { vmCreate } from './vm/create.js';
import { vmDelete } from './vm/delete.js';
import { vmEvict } from './vm/evict.js';
import { vmExec } from './vm/exec.js';
import { vmFork } from './vm/fork.js';
import { vmJudge } from './vm/judge.js';
import { vmLink } from './vm/link.js';
import { vmLock } from './vm/lock.js';
import { vmProcess } from './vm/process.js';
import { vmPromote } from './vm/promote.js';
import { vmRestore } from './vm/restore.js';
import { vmSignal } from './vm/signal.js';
import { vmUnlink } from './vm/unlink.js';
import { vmUpdate } from './vm/update.js';

const DECLARED = [
  vmCreate,
  snapshotTake,
  vmFork,
  vmRestore,
  vmPromote,
  vmLock,
  vmEvict,
  vmUpdate,
  vmExec,
  vmProcess,
  vmLink,
  vmUnlink,
  vmJudge,
  vmDelete,
  vmCancel,
  vmSignal,
  effectSettle,
  snapshotDelete,
  templateDelete,
  letterResend,
  letterDelete,
] as const;

type Commands = { [Command in (typeof DECLARED)[number] as Command['subject']]: Command };

/** Each command's declaration, by its subject. */
export const COMMANDS = Object.fromEntries(DECLARED.map((command) => [command.subject, command])) as Commands;

/** The same declarations, for code that treats all commands alike. */
export const ALL_COMMANDS: readonly CommandDeclaration[] = DECLARED;

export type CommandSubject = keyof Commands;
/** A command's body as its sender writes it. */
export type CommandBody<S extends CommandSubject> = z.input<Commands[S]['body']>;
/** The fields of a command's successful result, without `ok`. */
export type CommandResult<S extends CommandSubject> = z.output<Commands[S]['result']>;
/** What is published on a command's result subject. */
export type PublishedResult<S extends CommandSubject = CommandSubject> = Success<CommandResult<S>> | Failure;
type Success<Fields> = { ok: true } & (Fields extends Record<string, never> ? unknown : Fields);

type Parsed<S extends CommandSubject> = { subject: S; body: z.output<Commands[S]['body']> };
type ParsedCommand<L extends Lane> = {
  [S in CommandSubject]: Commands[S]['lane'] extends L ? Parsed<S> : never;
}[CommandSubject];

function commandsIn<L extends Lane>(lane: L): z.ZodType<ParsedCommand<L>> {
  const commands = ALL_COMMANDS.filter((command) => command.lane === lane);
  const options = commands.map(({ subject, body }) => z.object({ subject: z.literal(subject), body }));
  const union: z.ZodType = z.discriminatedUnion('subject', options as [(typeof options)[number]]);
  return union as z.ZodType<ParsedCommand<L>>;
}

/** The commands that go through a VM's control lane. */
export const VmCommand = commandsIn('control');
export type VmCommand = ParsedCommand<'control'>;

/** The commands that need no VM's owner. */
export const BusCommand = commandsIn('none');
export type BusCommand = ParsedCommand<'none'>;

export function isCommandSubject(subject: string): subject is CommandSubject {
  return Object.hasOwn(COMMANDS, subject);
}

/** The name under which a command's result is published. The name is read even if the rest of the body is wrong. */
export function targetNameOf(subject: string, body: unknown): string {
  const field = isCommandSubject(subject) ? COMMANDS[subject].target : 'vm';
  const value = new Map<string, unknown>(body instanceof Object ? Object.entries(body) : []).get(field);
  const name = field === 'template' && typeof value === 'string' ? value.split('@')[0] : value;
  return Name.safeParse(name).data ?? UNREADABLE_NAME;
}
