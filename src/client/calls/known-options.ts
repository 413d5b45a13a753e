import { TorporError } from '../../../schemas/errors.js';
import { quote } from '../../../schemas/parsing/parse.js';

/** The options that every request takes. */
export const REQUEST = ['id', 'wait', 'signal', 'traceparent'] as const;

/** Plain JavaScript has no compiler to catch a misspelt option, and one that is ignored gives a wrong result. */
export function assertKnown<T extends object>(
  method: string,
  options: T | undefined,
  known: readonly (keyof T | (typeof REQUEST)[number])[] = [],
): void {
  const given: unknown = options;
  if (given === undefined) return;
  const takes = known.length > 0 ? `It takes ${known.join(', ')}.` : 'It takes none.';
  if (given === null || typeof given !== 'object' || Array.isArray(given))
    throw new TorporError('invalid_request', `The options of ${method}() must be an object. ${takes}`);
  const [unknown] =
    Object.entries(given).find(([name, value]) => value !== undefined && !known.includes(name as keyof T)) ??
    [];
  if (unknown !== undefined)
    throw new TorporError('invalid_request', `${method}() has no option ${quote(unknown)}. ${takes}`);
}
