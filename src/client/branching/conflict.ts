import { TorporError } from '../../../schemas/errors.js';
import { quote } from '../../../schemas/parsing/parse.js';

const NAMED = 5;

export interface Conflict {
  /** Within the folder. */
  path: string;
  /** Both changed it; one changed it and the other deleted it; or they made different kinds of thing of it. */
  kind: 'content' | 'deleted' | 'type';
  /** Each is there if that version is a text file of up to 1 MiB. */
  base?: string;
  parent?: string;
  branch?: string;
  /** The merged text, with Git's markers around what clashes, if it is UTF-8. */
  marked?: string;
}

/** One side, with all under it; or a file with this content. Undefined leaves it a conflict. */
export type Resolution = 'parent' | 'branch' | { content: string | Uint8Array } | undefined;
export type Resolver = (conflict: Conflict) => Resolution | Promise<Resolution>;

/** Nothing was applied. */
export class MergeConflictError extends TorporError {
  readonly conflicts: Conflict[];

  constructor(conflicts: Conflict[]) {
    const named = conflicts
      .slice(0, NAMED)
      .map(({ path }) => quote(path))
      .join(', ');
    const more = conflicts.length > NAMED ? ` and ${conflicts.length - NAMED} more` : '';
    super(
      'conflict',
      `The parent and the branch both changed ${named}${more}. Nothing was merged. Resolve that, and merge again.`,
    );
    this.conflicts = conflicts;
  }
}
