// Options that several commands share, and parsers for their values.
import { type Command, InvalidArgumentError } from 'commander';
import { Traceparent } from '../../schemas/values/names.js';
import { DEFAULT_WAIT } from '../client/calls/requests.js';

export interface BusFlags {
  url?: string;
  json?: boolean;
}

export interface RequestFlags extends BusFlags {
  id?: string;
  wait?: string;
  traceparent?: string;
}

export function withUrl(command: Command): Command {
  return command.option('--url <url>', 'the bus (default: NATS_URL, or else that of "torpor up")');
}

export function withBusFlags(command: Command): Command {
  return withUrl(command).option('--json', 'print JSON');
}

export function withRequestFlags(command: Command): Command {
  return withBusFlags(command)
    .option('--id <id>', 'name the request, so that a repeat gets the first outcome and does no work')
    .option('--wait <duration>', `how long to wait for the outcome (default: ${DEFAULT_WAIT})`)
    .option('--traceparent <context>', 'a W3C trace context, for the guest and the events', readTraceparent);
}

function readTraceparent(text: string): string {
  const given = Traceparent.safeParse(text.trim().toLowerCase()).data;
  if (given === undefined)
    throw new InvalidArgumentError('Write it as 00-<32 hex digits>-<16 hex digits>-01.');
  return given;
}

export function integer(least: number, most: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text.trim()) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${least} to ${most}.`);
  };
}

export type Pairs = Record<string, string>;

export function collectPair(text: string, pairs: Pairs = {}): Pairs {
  const at = text.indexOf('=');
  if (at < 1) throw new InvalidArgumentError('Write it as NAME=VALUE.');
  return { ...pairs, [text.slice(0, at)]: text.slice(at + 1) };
}

/** A bare name takes its value from our own environment, which keeps a secret off the command line. */
export function collectVariable(text: string, pairs: Pairs = {}): Pairs {
  if (text.includes('=')) return collectPair(text, pairs);
  const value = process.env[text];
  if (value === undefined)
    throw new InvalidArgumentError(`${text} is not set here. Export it, or write it as ${text}=VALUE.`);
  return { ...pairs, [text]: value };
}

export function collectHeader(text: string, pairs: Pairs = {}): Pairs {
  const [, name, value] = /^([^:=]+)[:=](.*)$/s.exec(text) ?? [];
  if (name === undefined || value === undefined) throw new InvalidArgumentError('Write it as "Name: value".');
  return { ...pairs, [name.trim()]: value.trim() };
}

/** A single argument with a space in it is a line for the shell, as in `-- 'ls | wc -l'`. */
export function commandOf(argv: string[]): string | string[] {
  const [first = ''] = argv;
  return argv.length === 1 && /\s/.test(first) ? first : argv;
}

export function jsonOrText(text: string | undefined): unknown {
  try {
    return text === undefined ? undefined : JSON.parse(text);
  } catch {
    return text;
  }
}

export function collect(text: string, texts: string[] = []): string[] {
  return [...texts, text];
}
