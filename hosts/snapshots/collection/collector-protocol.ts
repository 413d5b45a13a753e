// The messages between a host and its collector process. They go over IPC, as any user can read a command line.
import { z } from 'zod';
import { ErrorBody } from '../../../schemas/errors.js';
import { StoreReport } from '../../../schemas/records/store.js';

export const CollectorRequest = z.object({
  url: z.string(),
  location: z.string(),
  keyFile: z.string().optional(),
});
export type CollectorRequest = z.infer<typeof CollectorRequest>;

export const CollectorResponse = z.union([z.object({ report: StoreReport }), z.object({ error: ErrorBody })]);
export type CollectorResponse = z.infer<typeof CollectorResponse>;

/** How long a collector has to release its lease after it is told to stop. */
export const STOP_LIMIT_MS = 3000;
