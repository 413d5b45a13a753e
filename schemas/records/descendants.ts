import { z } from 'zod';
import { Name } from '../values/names.js';

/** An entry is written before its VM, so it may name one that was never created. `parent` is a uid. */
const Descendant = z.object({ name: Name, parent: z.string(), addedAtMs: z.number() });
export type Descendant = z.infer<typeof Descendant>;

/** The VMs that one VM's agent has started, and that those have. It is kept under that VM's uid. This is a stored format. */
export const DescendantsRecord = z.object({ format: z.literal(1), entries: z.array(Descendant) });
export type DescendantsRecord = z.infer<typeof DescendantsRecord>;
