import { isUtf8 } from 'node:buffer';
import { stripVTControlCharacters } from 'node:util';

export function print(line: string): void {
  process.stdout.write(`${line}\n`);
}

/** For people, beside the output that programs read. */
export function note(line: string): void {
  process.stderr.write(`${printable(line, { keepLines: true })}\n`);
}

export function printJson(value: unknown, { oneLine = !process.stdout.isTTY } = {}): void {
  // JSON leaves these as they are, and some terminals obey them.
  const text = JSON.stringify(value, undefined, oneLine ? undefined : 2);
  print(text.replace(/[\x7f-\x9f]/g, (character) => `\\u00${character.charCodeAt(0).toString(16)}`));
}

/** A guest's text: as it is in a pipe, and made harmless on a terminal. */
export function writeText(stream: NodeJS.WriteStream, text: string): void {
  stream.write(stream.isTTY ? printable(text, { keepLines: true }) : text);
}

export function printBody(data: Uint8Array): void {
  if (process.stdout.isTTY)
    writeText(process.stdout, `${new TextDecoder().decode(data).replace(/\n$/, '')}\n`);
  else process.stdout.write(data);
}

export function bodyAsJson(data: Uint8Array): { text: string } | { base64: string } {
  const bytes = Buffer.from(data);
  return isUtf8(bytes) ? { text: bytes.toString() } : { base64: bytes.toString('base64') };
}

/** Text from users and guests must not move the cursor or retitle the window. */
export function printable(text: string, { keepLines = false } = {}): string {
  return stripVTControlCharacters(text).replace(/\p{Cc}/gu, (character) =>
    keepLines && '\n\t'.includes(character) ? character : character === '\r' ? '' : ' ',
  );
}

/** Aligned under headings on a terminal. In a pipe, tab-separated with no headings. */
export function printTable(
  headings: string[] | undefined,
  rows: string[][],
  aligned = process.stdout.isTTY,
): void {
  const cells = [...(aligned && headings ? [headings] : []), ...rows].map((row) =>
    row.map((cell) => printable(cell)),
  );
  const widths = (cells[0] ?? []).map((_, column) =>
    cells.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0),
  );
  for (const row of cells) {
    print(
      aligned
        ? row
            .map((cell, column) => cell.padEnd(widths[column] ?? 0))
            .join('  ')
            .trimEnd()
        : row.join('\t'),
    );
  }
}

export function formatMs(ms: number): string {
  return ms < 10_000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

export function formatPairs(pairs: Record<string, string>): string {
  return Object.entries(pairs)
    .map(([key, value]) => `${key}=${value}`)
    .join(',');
}
