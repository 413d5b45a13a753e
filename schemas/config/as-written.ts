// Schemas that accept a value in the forms that people write it, and return the one form that Torpor stores.
import { z } from 'zod';

/** Text, which may have been given as `8080` or `true`. */
export function asText(text: z.ZodString): z.ZodType<string, string | number | boolean> {
  const number = z
    .number()
    .refine((value) => Math.abs(value) <= Number.MAX_SAFE_INTEGER, 'has lost digits, so put it in quotes');
  const error = 'give text, a number, true or false';
  return z.union([text, number, z.boolean()], error).transform(String);
}

/** A whole number, which may have been given as `"512"`. */
export function asNumber(number: z.ZodInt): z.ZodType<number, number | string> {
  const error = 'give a whole number, with no unit or separator';
  // "1.000" is refused, as it is a thousand in some countries.
  const digits = z.string().regex(/^\s*\+?(\d+(\.0)?([eE]\+?\d+)?|0x[\da-fA-F]+|0o[0-7]+)\s*$/, error);
  return z.union([number, digits], error).transform(Number).pipe(number);
}
