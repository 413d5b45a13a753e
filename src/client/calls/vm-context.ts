import type { Bus } from '../../bus/bus.js';
import type { RequestOptions } from './options.js';

/** Receives the output of one message or command, for the judges of a race. Each call is awaited. */
export interface CallWatcher {
  output(text: string): Promise<void>;
  end(output: string): Promise<void>;
}

/** What the workbench and branching need to work on one VM. */
export interface VmContext {
  bus: Bus;
  name: string;
  /** A label for the events of its tunnel. The default is the user of the bus. */
  principal?: string | undefined;
  /** The link whose visitors a gateway serves with this context. Its tunnel ends when that link is revoked. */
  link?: string | undefined;
  /** Aborts every call that is made with this context. */
  signal?: AbortSignal | undefined;
  watch?: ((input: string) => CallWatcher) | undefined;
}

/** Returns the options with a `signal` that also aborts when the context's does, or one of `more`. */
export function withContextSignal<T extends RequestOptions>(
  context: Pick<VmContext, 'signal'>,
  options: T,
  ...more: AbortSignal[]
): T {
  const signals = [context.signal, options.signal, ...more].filter((signal) => signal !== undefined);
  // The combined signal holds its sources, because Node 20 can collect a time-out signal that nothing else holds.
  const signal = signals.length > 1 ? Object.assign(AbortSignal.any(signals), { signals }) : signals[0];
  return { ...options, signal };
}
