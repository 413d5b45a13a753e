import { diff3Merge } from 'node-diff3';

/** A merge's time grows with the number of pairs of equal lines. */
const MAX_PAIRS = 20_000_000;

/** Merges three texts by lines, and changes no encoding or line ending. Returns undefined if that would take too long. */
export function mergeText(
  base: Buffer,
  parent: Buffer,
  branch: Buffer,
): { merged: Buffer; isClean: boolean } | undefined {
  const old = linesOf(base);
  const ours = linesOf(parent);
  const theirs = linesOf(branch);
  const counts = new Map<string, number>();
  for (const line of old) counts.set(line, (counts.get(line) ?? 0) + 1);
  if ([...ours, ...theirs].reduce((pairs, line) => pairs + (counts.get(line) ?? 0), 0) > MAX_PAIRS)
    return undefined;

  const regions = diff3Merge(ours, old, theirs, { excludeFalseConflicts: true });
  const block = (lines: string[]): string => lines.join('').replace(/[^\n]$/, '$&\n');
  const text = regions.map(({ ok = [], conflict }) =>
    conflict
      ? `<<<<<<< parent\n${block(conflict.a)}=======\n${block(conflict.b)}>>>>>>> branch\n`
      : ok.join(''),
  );
  return {
    merged: Buffer.from(text.join('').replaceAll('\0', ''), 'latin1'),
    isClean: regions.every(({ conflict }) => !conflict),
  };
}

/** The library uses lines as object keys, so each gets a NUL prefix, in case it is "constructor". Text has no NUL of its own. */
function linesOf(text: Buffer): string[] {
  return (text.toString('latin1').match(/[^\n]*\n|[^\n]+/g) ?? []).map((line) => `\0${line}`);
}
