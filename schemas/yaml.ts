import { isNode, LineCounter, parseDocument } from 'yaml';
import type { z } from 'zod';
import { TorporError } from './errors.js';
import { parse } from './parse.js';

/** Reads a file that a person wrote, in YAML or JSON. An error names the place, and quotes none of the text. */
export function parseYaml<T>(schema: z.ZodType<T>, bytes: Uint8Array, file: string): T {
  const lineCounter = new LineCounter();
  const document = parseDocument(decode(bytes, file).replace(/\r\n?/g, '\n'), {
    lineCounter,
    prettyErrors: false,
  });
  const [fault] = document.errors;
  if (fault) {
    const { line, col } = lineCounter.linePos(fault.pos[0]);
    const kind = fault.code.toLowerCase().replaceAll('_', ' ');
    throw new TorporError(
      'invalid_request',
      `${file} is not valid YAML at line ${line}, column ${col} (${kind}). Check the indents and quotes there.`,
    );
  }
  let value: unknown;
  try {
    value = document.toJS();
  } catch {
    throw new TorporError(
      'invalid_request',
      `${file} has an alias that cannot be resolved. Quote any value that starts with "*".`,
    );
  }
  const [issue] = schema.safeParse(value).error?.issues ?? [];
  const path = [
    ...(issue?.path ?? []),
    ...(issue?.code === 'unrecognized_keys' ? issue.keys.slice(0, 1) : []),
  ];
  // What is missing has no place of its own, so it gets that of what should hold it.
  const nodes = path.map((_, index) => document.getIn(path.slice(0, index + 1), true));
  const offset = nodes.findLast(isNode)?.range?.[0];
  return parse(
    schema,
    value,
    offset === undefined ? file : `${file}, line ${lineCounter.linePos(offset).line}`,
  );
}

/** Windows' shells write UTF-16, with a byte order mark. */
function decode(bytes: Uint8Array, file: string): string {
  const encoding = { 0xff: 'utf-16le', 0xfe: 'utf-16be' }[bytes[0] ?? 0] ?? 'utf-8';
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw new TorporError('invalid_request', `${file} is not UTF-8. Save it as UTF-8.`);
  }
}
