// A template with all its versions. This is a stored format.
import { z } from 'zod';
import { Readiness } from '../config/template.js';
import { Digest, Name } from '../values/names.js';
import { DEFAULT_OPTIONS, Options } from '../values/options.js';
import { Position } from './position.js';

const TemplateEntry = z.object({
  version: z.int().min(1),
  digest: Digest,
  /** A hash of everything that the version was built from. */
  recipe: Digest,
  options: Options,
  /** The id of the agent that runs in the version's snapshot, as `agent` in a VM's record. */
  agent: z.string().optional(),
  ready: Readiness.optional(),
  createdAt: z.iso.datetime().optional(),
  /** The position of the `template.delete`. The entry stays, so that its number is not used again and its VMs can be upgraded. */
  deletedBy: Position.optional(),
});
export type TemplateEntry = z.infer<typeof TemplateEntry>;

export const TemplateRecord = z.object({
  format: z.literal(1),
  name: Name,
  /** Oldest first. */
  versions: z.array(TemplateEntry),
});
export type TemplateRecord = z.infer<typeof TemplateRecord>;

/** What stays of a deleted version. */
export function emptiedVersion(entry: TemplateEntry): TemplateEntry {
  return { ...entry, options: DEFAULT_OPTIONS, ready: undefined };
}
