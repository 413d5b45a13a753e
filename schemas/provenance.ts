// Where the options of a VM or a snapshot came from, and what earlier options left behind. This is a stored format.
import { z } from 'zod';
import { Name } from './names.js';
import type { Options } from './options.js';

export const Provenance = z.object({
  /** Secrets that are no longer among its options, but may still be in its memory. */
  formerSecrets: z.array(Name).optional(),
});
export type Provenance = z.infer<typeof Provenance>;

export function heldSecretsOf({ options, formerSecrets = [] }: Provenance & { options: Options }): string[] {
  return [...new Set([...(options.secrets ?? []), ...formerSecrets])];
}
