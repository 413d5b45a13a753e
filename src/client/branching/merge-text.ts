import { diff3Merge } from 'node-diff3';

/** The time that a merge takes grows with the pairs of equal lines. */
const MOST_PAIRS = 20_000_000;

/** By lines, and byte for byte: no encoding or line ending is changed. Undefined if it would take too long. */
export function mergeText(
  base: Buffer,
  parent: Buffer,
  branch: Buffer,
): { merged: Buffer; isClean: boolean } | undefined {
  const [old, ours, theirs] = [linesOf(base), linesOf(parent), linesOf(branch)];
  const counts = new Map<string, number>();
  for (const line of old) counts.set(line, (counts.get(line) ?? 0) + 1);
  if ([...ours, ...theirs].reduce((pairs, line) => pairs + (counts.get(line) ?? 0), 0) > MOST_PAIRS)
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

/** The library keeps lines as an object's keys, so a mark keeps "constructor" from being one. Text has no NUL. */
function linesOf(text: Buffer): string[] {
  return (text.toString('latin1').match(/[^\n]*\n|[^\n]+/g) ?? []).map((line) => `\0${line}`);
}
