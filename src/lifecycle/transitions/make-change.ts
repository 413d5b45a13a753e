import type { Change, Edits } from './change.js';

/** Only the named transitions in this folder may import this, so that no other code can change a record. */
export function change(edits: Edits): Change {
  return edits as Change;
}
