// Applies the size and depth limits for JSON to a YAML file. An alias counts as a copy of what it names.
import { isAlias, isCollection, isNode, isPair, isScalar, parseDocument, visit, YAMLParseError } from 'yaml';
import type { Document, ParseOptions, SchemaOptions } from 'yaml';
import { TorporError } from '../errors.js';
import { TOO_DEEP, tooManyValues } from '../parsing/json-bounds.js';
import { LIMITS } from '../limits.js';

interface Size {
  values: number;
  depth: number;
}

/** Throws `too_large`. Syntax errors are left in the document's `errors`. */
export function parseBounded(file: string, text: string, options: ParseOptions & SchemaOptions): Document {
  const tooLarge = (excess: string): TorporError => new TorporError('too_large', `${file} ${excess}.`);
  let document: Document;
  try {
    // The library's warnings are turned off, because they quote the text, which may be secret.
    document = parseDocument(text, { ...options, uniqueKeys: false, logLevel: 'error' });
  } catch (error) {
    throw error instanceof RangeError ? tooLarge(TOO_DEEP) : error;
  }
  const excess = excessOfYaml(document.contents);
  if (excess !== undefined) throw tooLarge(excess);
  reportDuplicateKeys(document);
  return document;
}

/** The library's own check compares every pair of keys, which takes minutes for a large map. */
function reportDuplicateKeys(document: Document): void {
  visit(document, {
    Map(_, { items }) {
      const seen = new Set<unknown>();
      for (const key of items.map((pair) => pair.key).filter(isScalar)) {
        const [start = 0, end = 0] = key.range ?? [];
        if (seen.has(key.value)) {
          document.errors.push(new YAMLParseError([start, end], 'DUPLICATE_KEY', 'Keys must be unique'));
          return visit.BREAK;
        }
        seen.add(key.value);
      }
      return undefined;
    },
  });
}

/** Says which limit the document is over, if any, without expanding its aliases. */
function excessOfYaml(contents: unknown): string | undefined {
  const anchors = new Map<string, { size: Size }>();
  let anchorsAndAliases = 0;
  const sizeOf = (node: unknown, level: number): Size => {
    if (isAlias(node) || (isNode(node) && node.anchor !== undefined)) anchorsAndAliases++;
    if (isAlias(node)) return anchors.get(node.source)?.size ?? { values: 1, depth: 0 };
    // The depth is infinite until the node is measured, so an alias to its own ancestor counts as too deep.
    const entry = { size: { values: 1, depth: Infinity } };
    if (isNode(node) && node.anchor !== undefined) anchors.set(node.anchor, entry);
    if (!isCollection(node)) return (entry.size = { values: 1, depth: 0 });
    if (level >= LIMITS.depth) return entry.size;
    const size = { values: 1, depth: 1 };
    for (const item of node.items) {
      const isPlainKey = isPair(item) && isScalar(item.key) && item.key.anchor === undefined;
      for (const inner of isPair(item) ? [item.key, item.value].slice(isPlainKey ? 1 : 0) : [item]) {
        const { values, depth } = sizeOf(inner, level + 1);
        size.values += values;
        size.depth = Math.max(size.depth, depth + 1);
      }
    }
    return (entry.size = size);
  };
  const { values, depth } = sizeOf(contents, 0);
  if (depth > LIMITS.depth) return TOO_DEEP;
  if (anchorsAndAliases > LIMITS.yamlAliases)
    return `has more anchors and aliases than the limit of ${LIMITS.yamlAliases}, so write some values out`;
  return values > LIMITS.values ? tooManyValues(LIMITS.values) : undefined;
}
