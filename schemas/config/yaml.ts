import { isNode, LineCounter } from 'yaml';
import type { z } from 'zod';
import { TorporError } from '../errors.js';
import { decodeText, parse } from '../parsing/parse.js';
import { parseBounded } from './yaml-bounds.js';

const PASTE_MISTAKES: [RegExp, string][] = [
  [/^```/, 'a Markdown code fence. Remove the lines that start with ```'],
  [/^[ -]*(\w[\w.-]*:)?(?! )\p{Zs}/u, 'a no-break or wide space where YAML needs a plain one. Type it again'],
];

/** Reads a file that a person wrote, in YAML or JSON. An error names the place, and quotes none of the text. */
export function parseYaml<T>(schema: z.ZodType<T>, bytes: Uint8Array, file: string): T {
  const lineCounter = new LineCounter();
  const text = decodeText(bytes, file).replace(/\r\n?/g, '\n');
  const document = parseBounded(file, text, {
    lineCounter,
    prettyErrors: false,
    // Every value is the text that was typed, so that 1.10 and 007 stay as they are. The schema reads numbers.
    schema: 'failsafe',
    merge: true,
  });
  const [fault] = document.errors;
  if (fault) {
    throwIfPasteMistake(text, file);
    const { line, col } = lineCounter.linePos(fault.pos[0]);
    const kind = fault.code.toLowerCase().replaceAll('_', ' ');
    const problem = `${file} is not valid YAML at line ${line}, column ${col} (${kind}).`;
    throw new TorporError('invalid_request', `${problem} Check the indents and quotes there.`);
  }
  let value: unknown;
  try {
    // -1 turns off the library's limit on aliases. `parseBounded` has applied Torpor's own.
    value = document.toJS({ maxAliasCount: -1 });
  } catch {
    const message = `${file} has an alias that cannot be resolved. Quote any value that starts with "*".`;
    throw new TorporError('invalid_request', message);
  }
  const [issue] = schema.safeParse(value).error?.issues ?? [];
  if (issue) throwIfPasteMistake(text, file);
  const unknownKey = issue?.code === 'unrecognized_keys' ? issue.keys.slice(0, 1) : [];
  const path = [...(issue?.path ?? []), ...unknownKey];
  // A missing field has no line of its own, so the error names the line of its nearest parent.
  const nodes = path.map((_, index) => document.getIn(path.slice(0, index + 1), true));
  const offset = nodes.findLast(isNode)?.range?.[0];
  const place = offset === undefined ? file : `${file}, line ${lineCounter.linePos(offset).line}`;
  return parse(schema, value, place);
}

/** Explains a failure better if the text was pasted from a web page or a chat, which YAML's own error does not show. */
function throwIfPasteMistake(text: string, file: string): void {
  const lines = text.split('\n');
  for (const [pattern, fault] of PASTE_MISTAKES) {
    const index = lines.findIndex((line) => pattern.test(line));
    if (index >= 0) throw new TorporError('invalid_request', `Line ${index + 1} of ${file} has ${fault}.`);
  }
}
