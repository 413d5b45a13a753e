// Where the options of a VM or a snapshot came from, and what earlier options left behind. This is a stored format.
import { z } from 'zod';
import { Name } from '../values/names.js';
import { Network } from '../values/network.js';
import type { Options } from '../values/options.js';

/** Each list has the names of options, and `env.NAME` for variables. An option that is in neither came from the template. */
const OptionSources = z.object({
  /** Set when this VM was created or updated. */
  given: z.array(z.string()),
  /** Set for a VM that this one descends from. */
  inherited: z.array(z.string()),
});
export type OptionSources = z.infer<typeof OptionSources>;

/** Present when a gateway token that is not an admin was the last to set `network`. `by` is that token's name. */
const Narrowing = z.object({
  by: Name,
  /** The policy before this token narrowed it. The token may go back to it. */
  from: Network,
  /** The policy that the operator or the template set. `optionSources` describes this policy, not the narrowed one. */
  granted: Network,
});

export const Provenance = z.object({
  optionSources: OptionSources.optional(),
  narrowing: Narrowing.optional(),
  /** Secrets that are no longer among the VM's options, but may still be in its memory. */
  formerSecrets: z.array(Name).optional(),
  /** Earlier homes and working folders, newest first. An upgrade still copies the VM's files from them. */
  formerFolders: z.array(z.string()).optional(),
});
export type Provenance = z.infer<typeof Provenance>;

/** The options of a VM, a snapshot or a template, with their provenance. */
export type Configured = Provenance & { options: Options };

export function heldSecretsOf({ options, formerSecrets = [] }: Configured): string[] {
  return [...new Set([...(options.secrets ?? []), ...formerSecrets])];
}

/** The result has every field, so that spreading it over a record also clears those that are absent. */
export function provenanceOf(source: Provenance): Provenance {
  const { optionSources, narrowing, formerSecrets, formerFolders } = source;
  return { optionSources, narrowing, formerSecrets, formerFolders };
}
