import { z } from 'zod';
import { Name } from '../values/names.js';
import { Parent } from '../values/views.js';

/** An entry of the index of forks: the fork's `name` and `uid`, and what it was forked from. This is a stored format. */
export const ForkRecord = z.object({ format: z.literal(1), name: Name, uid: z.string(), parent: Parent });
export type ForkRecord = z.infer<typeof ForkRecord>;
