// Builders for commands, which add the flags that many commands share.
import { Command, InvalidArgumentError } from 'commander';
import { Traceparent } from '../../schemas/values/names.js';
import { DEFAULT_WAIT } from '../client/calls/requests.js';
import { collectVariable, type Pairs } from './flags/parsers.js';

export interface BusFlags {
  url?: string;
  json?: boolean;
}

export interface RequestFlags extends BusFlags {
  id?: string;
  wait?: string;
  traceparent?: string;
}

/** `usage` is the command's name, followed by any arguments that need no description, as in "show <vm>". */
export function commandWithUrl(usage: string): Command {
  const [name, ...args] = usage.split(' ');
  const command = new Command(name);
  for (const arg of args) command.argument(arg);
  return command.option('--url <url>', 'the bus (default: NATS_URL, or else that of "torpor up")');
}

export function busCommand(usage: string): Command {
  return commandWithUrl(usage).option('--json', 'print JSON');
}

/** For a command whose request the bus stores, so that it can be repeated safely. */
export function requestCommand(usage: string): Command {
  return busCommand(usage)
    .option('--id <id>', 'name the request, so that a repeat gets the first outcome and does no work')
    .option('--wait <duration>', `how long to wait for the outcome (default: ${DEFAULT_WAIT})`)
    .option('--traceparent <context>', 'a W3C trace context, for the guest and the events', parseTraceparent);
}

function parseTraceparent(text: string): string {
  const traceparent = Traceparent.safeParse(text.trim().toLowerCase()).data;
  if (traceparent === undefined)
    throw new InvalidArgumentError('Write it as 00-<32 hex digits>-<16 hex digits>-01.');
  return traceparent;
}

export interface EventFilterFlags {
  type?: string;
  since?: string;
  until?: string;
}

export function withEventFilters(command: Command): Command {
  return command
    .argument('[vm]', "only this VM's")
    .option('--type <type>', 'only this type, such as vm.restored or "exec.*"')
    .option('--since <time>', 'from this time on, such as 2026-03-01T12:00:00Z, or 2h for that long ago')
    .option('--until <time>', 'up to this time');
}

export interface ExecFlags extends RequestFlags {
  cwd?: string;
  env?: Pairs;
  user?: string;
  timeout?: string;
  tty?: boolean;
}

export function execCommand(usage: string, defaultTimeout: string): Command {
  return requestCommand(usage)
    .option('--cwd <folder>', "where to run it (default: the VM's cwd, or else the user's home)")
    .option('-e, --env <name[=value]>', 'a variable for it; repeatable', collectVariable)
    .option('-u, --user <user>', 'a name or a number (default: root)')
    .option('--timeout <duration>', `kill it after this long, or "never" (default: ${defaultTimeout})`);
}

/** Makes a command that holds others, such as `torpor vm`. The one named `defaultName` runs if none is given. */
export function group(name: string, description: string, commands: Command[], defaultName?: string): Command {
  const parent = new Command(name).description(description);
  for (const command of commands) parent.addCommand(command, { isDefault: command.name() === defaultName });
  return parent;
}
