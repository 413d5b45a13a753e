import type { Options } from '../../schemas/options.js';
import type { Earlier } from '../../schemas/views.js';

const KEPT_SNAPSHOTS = 3;

export function keptSnapshots(earlier: Earlier[], { keepSnapshots = KEPT_SNAPSHOTS }: Options): Earlier[] {
  return earlier.slice(0, keepSnapshots - 1);
}
