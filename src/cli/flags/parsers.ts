// Parsers for the values of flags and arguments. Each `collect` function gathers a flag that can be repeated.
// Its second parameter is what was gathered so far, or false after the flag's `--no-` form.
import { InvalidArgumentError } from '@commander-js/extra-typings';
import { parse } from '../../../schemas/parsing/parse.js';
import { type Http, HttpInput } from '../../../schemas/values/http-app.js';
import { Traceparent } from '../../../schemas/values/names.js';

export function integer(least: number, most: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text.trim()) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${least} to ${most}.`);
  };
}

export function parseTraceparent(text: string): string {
  const parsed = Traceparent.safeParse(text.trim().toLowerCase());
  if (parsed.success) return parsed.data;
  throw new InvalidArgumentError('Write it as 00-<32 hex digits>-<16 hex digits>-01.');
}

export type Pairs = Record<string, string>;

export function collectPair(text: string, pairs?: Pairs | false): Pairs {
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

export function collect(text: string, texts?: string[] | false): string[] {
  return [...(texts || []), text];
}

export const HTTP_HELP =
  'the command starts an HTTP server: its port and the path for messages, as in 8000/messages';

export function httpFlag(text: string): Http {
  return parse(HttpInput, text, '--http');
}
