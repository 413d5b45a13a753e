// Between a host and its collector. The order goes over their private channel, as any user can read a command line.
import { z } from 'zod';
import { ErrorBody } from '../../../schemas/errors.js';
import { StoreReport } from '../../../schemas/records/store.js';

export const Order = z.object({ url: z.string(), location: z.string(), keyFile: z.string().optional() });
export type Order = z.infer<typeof Order>;

export const Outcome = z.union([z.object({ report: StoreReport }), z.object({ error: ErrorBody })]);
export type Outcome = z.infer<typeof Outcome>;

/** For a collector that is told to stop to give up its lease. */
export const STOP_LIMIT_MS = 3000;
