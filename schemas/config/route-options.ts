// The options that a route gives to the VMs that it creates. A webhook's travel in one header of each message.
import { z } from 'zod';
import { deleteAfter } from '../commands/fields.js';
import { Options, OptionsInput } from '../values/options.js';
import { listOrOne, withEmptyFields, YesOrNo } from './file-fields.js';

/** Matches a path in the payload, such as `{order.id}`. */
export const PLACEHOLDER = /\{([^{}]+)\}/g;
/** A label with a placeholder is cut to this length once it is filled in. */
export const FILLED_LABEL_CHARACTERS = 256;
const MAX_BYTES = 8 * 1024;
/** The most that one character of a filled label takes in JSON. */
const BYTES_PER_CHARACTER = 3;

export function hasPlaceholder(text: string): boolean {
  return text.search(PLACEHOLDER) >= 0;
}

const Fields = z.strictObject({
  ...OptionsInput.shape,
  secrets: listOrOne(Options.shape.secrets.unwrap())
    .optional()
    .describe(Options.shape.secrets.description ?? ''),
  filesOnly: YesOrNo.optional().describe("Take only the snapshot's files, and none of its processes."),
  deleteAfter,
});
export type RouteOptions = z.infer<typeof Fields>;

export const RouteOptions = withEmptyFields(
  Fields.refine(
    (options) => mostBytesOf(options) <= MAX_BYTES,
    `they may take ${MAX_BYTES} bytes as JSON, where a label with a {path} counts as ${FILLED_LABEL_CHARACTERS * BYTES_PER_CHARACTER}. Move large values to the template`,
  ),
  ['network'],
);

/** Counts each label at its longest, so that no payload can make the options too large to send. */
function mostBytesOf({ labels, ...others }: RouteOptions): number {
  const longest = 'x'.repeat(FILLED_LABEL_CHARACTERS * BYTES_PER_CHARACTER);
  const filled = Object.entries(labels ?? {}).map(
    ([name, value]) => [name, hasPlaceholder(value) ? longest : value] as const,
  );
  return Buffer.byteLength(JSON.stringify({ ...others, labels: labels && Object.fromEntries(filled) }));
}
