import { z } from 'zod';
import { excessOf, tryEncode } from '../parsing/json-bounds.js';
import { LIMITS } from '../limits.js';
import { Key, Name } from './names.js';

/** Any JSON value, of at most this size when it is written out, and within the limit on nesting. */
export function jsonUpTo(bytes: number): z.ZodType {
  return z.unknown().superRefine((value, context) => {
    const message = value === undefined ? undefined : faultOf(value, bytes);
    if (message !== undefined) context.addIssue({ code: 'custom', message });
  });
}

function faultOf(value: unknown, bytes: number): string | undefined {
  const json = tryEncode(value);
  if (typeof json === 'string') return json;
  return json.length > bytes
    ? `is over the limit of ${bytes} bytes, so pass a reference instead`
    : excessOf(json);
}

export const EffectScope = z
  .enum(['vm', 'family'])
  .describe('A family is a VM and all that was forked from it.');
export type EffectScope = z.infer<typeof EffectScope>;

export const EffectResult = jsonUpTo(LIMITS.effectResultBytes);

export const Effect = z.object({
  key: Key,
  scope: EffectScope,
  state: z.enum(['new', 'done', 'unknown']),
  idempotencyKey: z.string().describe('For the outside service. It is the same at every attempt.'),
  result: z.unknown().optional(),
  vm: Name.describe('The VM that began or settled it.'),
  updatedAt: z.iso.datetime(),
});
export type Effect = z.infer<typeof Effect>;
