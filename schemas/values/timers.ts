import { z } from 'zod';
import { Duration } from './duration.js';
import { Key } from './names.js';

const Finite = Duration.refine((text) => text !== 'never', 'cannot be "never"');

/** When a timer fires. If `every` is set, `in` or `at` gives the first time. */
export const Schedule = z
  .strictObject({
    in: Finite.optional(),
    at: z.iso.datetime({ offset: true, error: 'use a time such as "2030-01-31T09:00:00Z"' }).optional(),
    every: Finite.optional(),
    cron: z.string().max(128).optional(),
    timezone: z.string().max(64).optional(),
  })
  .refine(
    (when) => [when.in, when.at, when.cron].filter((field) => field !== undefined).length <= 1,
    'give only one of "in", "at" and "cron"',
  )
  .refine((when) => when.cron === undefined || when.every === undefined, 'give "every" or "cron", not both')
  .refine(
    (when) => (when.in ?? when.at ?? when.every ?? when.cron) !== undefined,
    'give "in", "at", "every" or "cron"',
  )
  .refine((when) => when.timezone === undefined || when.cron !== undefined, '"timezone" is only for "cron"');
export type Schedule = z.infer<typeof Schedule>;

/** A timer that an agent has set. It sends the agent a message at `dueAt`. */
export const Timer = z.object({
  key: Key,
  dueAt: z.iso.datetime(),
  every: z.string().optional(),
  cron: z.string().optional(),
  timezone: z.string().optional(),
});
export type Timer = z.infer<typeof Timer>;
