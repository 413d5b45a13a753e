// The options that every request takes, and run-time checks of the options that callers pass.
import { TorporError } from '../../../schemas/errors.js';
import { quote } from '../../../schemas/parsing/parse.js';

export interface RequestOptions {
  /** Makes the request safe to repeat: within seven days, the same id gets the first outcome and does no work. */
  id?: string | undefined;
  /** How long to wait for the outcome, such as `30s` or `never`. After that the request stays queued. */
  wait?: string | undefined;
  /** Stops the wait, but not the request. */
  signal?: AbortSignal | undefined;
  /** A W3C trace context, which is copied to the outcome and the events. */
  traceparent?: string | undefined;
}

export const REQUEST_OPTIONS = ['id', 'wait', 'signal', 'traceparent'] as const;

/** Refuses an unknown option. Plain JavaScript has no compiler to catch one, and ignoring it gives a wrong result. */
export function assertKnown<T extends object>(
  method: string,
  options: T | undefined,
  known: readonly (keyof T | keyof RequestOptions)[] = [],
): void {
  if (options === undefined) return;
  const takes = known.length > 0 ? `It takes ${known.join(', ')}.` : 'It takes none.';
  if (!isObject(options) || Array.isArray(options))
    throw new TorporError('invalid_request', `The options of ${method}() must be an object. ${takes}`);
  for (const [name, value] of Object.entries(options))
    if (value !== undefined && !known.includes(name as keyof T))
      throw new TorporError('invalid_request', `${method}() has no option ${quote(name)}. ${takes}`);
}

/** Separates the request options from the rest, which go into a command's body. The body's schema refuses a misspelt option. */
export function splitOptions<T extends RequestOptions>(
  options: T,
): [fields: Omit<T, keyof RequestOptions>, request: RequestOptions] {
  if (!isObject(options))
    throw new TorporError('invalid_request', 'The options must be an object, such as { wait: "30s" }.');
  if ('vm' in options)
    throw new TorporError(
      'invalid_request',
      'There is no option "vm". The VM is the one that the call names.',
    );
  const { id, wait, signal, traceparent, ...fields } = options;
  return [fields, { id, wait, signal, traceparent }];
}

export function isObject(value: unknown): boolean {
  return typeof value === 'object' && value !== null;
}
