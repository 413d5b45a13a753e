// The schemas of commands' results as they are published, with `ok`.
import { z } from 'zod';
import { Failure } from '../commands/results.js';
import { ALL_COMMANDS } from '../commands/table.js';

export function successOrFailure(fields: z.ZodRawShape): z.ZodType {
  return z.discriminatedUnion('ok', [z.object({ ok: z.literal(true), ...fields }), Failure]);
}

/** Accepts the result of any command: it has every field that some command's result has, and each is optional. */
export function anyResult(): z.ZodType {
  const fields = ALL_COMMANDS.flatMap(({ result }) => Object.entries<z.ZodType>(result.shape));
  const merged = fields.map(([name]): [string, z.ZodType] => {
    const variants = fields.flatMap(([other, schema]) => (other === name ? schema : []));
    const [first = z.never(), ...others] = new Set(variants);
    return [name, (others.length > 0 ? z.union([first, ...others]) : first).optional()];
  });
  return successOrFailure(Object.fromEntries(merged));
}
