import type { Bus } from '../../bus/bus.js';
import type { Torpor } from '../client.js';
import type { RequestOptions } from '../calls/requests.js';

/** Sees one message or command of a branch. Each call is awaited. */
export interface CallWatcher {
  output(text: string): Promise<void>;
  end(output: string): Promise<void>;
}

/** The VM that a handle works on. */
export interface Context {
  client: Torpor;
  bus: Bus;
  name: string;
  /** Ends every call. */
  signal?: AbortSignal | undefined;
  watch?: ((input: string) => CallWatcher) | undefined;
}

export function within<T extends RequestOptions>(context: Context, options: T, ...more: AbortSignal[]): T {
  const signals = [context.signal, options.signal, ...more].filter((signal) => signal !== undefined);
  return { ...options, signal: signals.length > 1 ? anyOf(signals) : signals[0] };
}

/** Node 20's `AbortSignal.any` can lose a time-out that nothing else holds. */
function anyOf(signals: AbortSignal[]): AbortSignal {
  return Object.assign(AbortSignal.any(signals), { signals });
}
