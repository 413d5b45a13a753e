import { TorporError } from '../../../../schemas/errors.js';
import { quote } from '../../../../schemas/parsing/parse.js';

const MAX_NAMED_PATHS = 5;

/** A path that both the parent and the branch changed, in ways that cannot be merged. */
export interface Conflict {
  /** Relative to the merged folder. */
  path: string;
  /** `content`: both edited it. `deleted`: one edited it and the other deleted it. `type`: they gave it different types. */
  kind: 'content' | 'deleted' | 'type';
  /** The text at the time of the fork. Like `parent` and `branch`, it is set only for a text file of up to 1 MiB. */
  base?: string;
  parent?: string;
  branch?: string;
  /** The merged text, with Git's markers around the conflicts, if it is UTF-8. */
  marked?: string;
}

/** Takes one side's version with everything under it, or writes a file with `content`. Undefined leaves the conflict. */
export type Resolution = 'parent' | 'branch' | { content: string | Uint8Array } | undefined;
export type Resolver = (conflict: Conflict) => Resolution | Promise<Resolution>;

/** A merge had unresolved conflicts, and changed nothing. */
export class MergeConflictError extends TorporError {
  constructor(readonly conflicts: Conflict[]) {
    const named = conflicts.slice(0, MAX_NAMED_PATHS).map(({ path }) => quote(path));
    const more = conflicts.length > MAX_NAMED_PATHS ? ` and ${conflicts.length - MAX_NAMED_PATHS} more` : '';
    const problem = `The parent and the branch both changed ${named.join(', ')}${more}.`;
    super('conflict', `${problem} Nothing was merged. Resolve that, and merge again.`);
  }
}
