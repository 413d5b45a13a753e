// Builders for commands, which add the flags that many commands share.
import {
  Command,
  type CommandUnknownOpts,
  type InferCommandArguments as ArgumentsOf,
} from '@commander-js/extra-typings';
import { DEFAULT_WAIT } from '../client/calls/requests.js';
import { collectVariable, type Pairs, parseTraceparent } from './flags/parsers.js';

export type BusFlags = { url?: string; json?: boolean };
export type RequestFlags = BusFlags & { id?: string; wait?: string; traceparent?: string };
export type ExecFlags = RequestFlags & { cwd?: string; env?: Pairs; user?: string; timeout?: string };
type EventFlags = BusFlags & { type?: string; since?: string; until?: string };

/** `usage` is the command's name, followed by any arguments that need no description, as in "show <vm>". */
export function commandWithUrl<U extends string>(usage: U): Command<ArgumentsOf<U>, { url?: string }> {
  const [name, ...args] = usage.split(' ');
  const command = new Command<ArgumentsOf<U>>(name);
  for (const arg of args) command.argument(arg);
  return command.option('--url <url>', 'the bus (default: NATS_URL, or else that of "torpor up")');
}

export function busCommand<U extends string>(usage: U): Command<ArgumentsOf<U>, BusFlags> {
  return commandWithUrl(usage).option('--json', 'print JSON');
}

/** For a command whose request the bus stores, so that it can be repeated safely. */
export function requestCommand<U extends string>(usage: U): Command<ArgumentsOf<U>, RequestFlags> {
  return busCommand(usage)
    .option('--id <id>', 'name the request, so that a repeat gets the first outcome and does no work')
    .option('--wait <duration>', `how long to wait for the outcome (default: ${DEFAULT_WAIT})`)
    .option('--traceparent <context>', 'a W3C trace context, for the guest and the events', parseTraceparent);
}

export const SENDER_HELP =
  'token:NAME, webhook:NAME, link:ID, vm:NAME, user:NAME, system, unauthenticated or unknown';

export function withEventFilters(
  command: Command,
): Command<[string | undefined], EventFlags & { sender?: string }> {
  return withTypeAndPeriod(command)
    .argument('[vm]', "only this VM's")
    .option('--sender <sender>', `only what this sender caused: ${SENDER_HELP}`);
}

export function withTypeAndPeriod(command: Command): Command<[], EventFlags> {
  return command
    .option('--type <type>', 'only this type, such as vm.restored or "exec.*"')
    .option('--since <time>', 'from this time on, such as 2026-03-01T12:00:00Z, or 2h for that long ago')
    .option('--until <time>', 'up to this time');
}

/** For a command that runs a program in a VM. `timeout` is the default that its help shows. */
export function execCommand<U extends string>(usage: U, timeout: string): Command<ArgumentsOf<U>, ExecFlags> {
  return requestCommand(usage)
    .option('--cwd <folder>', "where to run it (default: the VM's cwd, or else the user's home)")
    .option('-e, --env <name[=value]>', 'a variable for it; repeatable', collectVariable)
    .option('-u, --user <user>', 'a name or a number (default: root)')
    .option('--timeout <duration>', `kill it after this long, or "never" (default: ${timeout})`);
}

/** Makes a command that holds others, such as `torpor vm`. The one named `defaultName` runs if none is given. */
export function group(
  name: string,
  description: string,
  commands: CommandUnknownOpts[],
  defaultName?: string,
): Command {
  const parent = new Command(name).description(description);
  for (const command of commands) parent.addCommand(command, { isDefault: command.name() === defaultName });
  return parent;
}
