import { z } from 'zod';

export const NamePattern = z.string().regex(/^[\w*-]{1,63}$/, 'use a name, with "*" for any characters');

/** In a pattern, `*` stands for any characters. The match never backtracks, so untrusted text cannot make it slow. */
export function matches(pattern: string, text: string): boolean {
  const [first = '', ...middle] = pattern.split('*');
  const last = middle.pop();
  if (last === undefined) return text === first;
  let at = text.startsWith(first) ? first.length : -1;
  for (const piece of middle) {
    const found = at < 0 ? -1 : text.indexOf(piece, at);
    at = found < 0 ? -1 : found + piece.length;
  }
  return at >= 0 && text.length - last.length >= at && text.endsWith(last);
}

/** If `patterns` is undefined there is no limit, so every text matches. */
export function matchesAny(patterns: string[] | undefined, text: string): boolean {
  return patterns?.some((pattern) => matches(pattern, text)) ?? true;
}
