import type { Bus } from '../../bus.js';

/**
 * Takes a bus from the version before to `version`. No host serves while it runs, but clients may publish. It runs
 * again from its start after a crash, so each step must be safe to repeat.
 */
export interface Migration {
  version: number;
  /** What the migration changes, for the operator. */
  summary: string;
  run(bus: Bus, options: { replicas: number | undefined }): Promise<void>;
}
