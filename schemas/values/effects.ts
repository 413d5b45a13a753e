import { z } from 'zod';
import { exceededLimit, tryEncode } from '../parsing/json-bounds.js';
import { LIMITS } from '../limits.js';
import { Key, Name } from './names.js';

/** A schema for any JSON value that encodes to at most `bytes`, and is within the limit on nesting. */
export function jsonUpTo(bytes: number): z.ZodType {
  return z.unknown().superRefine((value, context) => {
    const message = value === undefined ? undefined : problemWith(value, bytes);
    if (message !== undefined) context.addIssue({ code: 'custom', message });
  });
}

function problemWith(value: unknown, bytes: number): string | undefined {
  const json = tryEncode(value);
  if (typeof json === 'string') return json;
  return json.length > bytes
    ? `is over the limit of ${bytes} bytes, so pass a reference instead`
    : exceededLimit(json);
}

export const EffectScope = z
  .enum(['vm', 'family'])
  .describe('Who shares the effect: one VM, or its family, which is a VM and all its forks.');
export type EffectScope = z.infer<typeof EffectScope>;

export const EffectResult = jsonUpTo(LIMITS.effectResultBytes);

/** An action outside the VM, such as a payment, which Torpor records so that a replay does not repeat it. */
export const Effect = z.object({
  key: Key,
  scope: EffectScope,
  state: z.enum(['new', 'done', 'unknown']),
  idempotencyKey: z
    .string()
    .describe('The key to send to the outside service. It is the same at every attempt.'),
  result: z.unknown().optional(),
  vm: Name.describe('The VM that began or settled the effect.'),
  updatedAt: z.iso.datetime(),
});
export type Effect = z.infer<typeof Effect>;
