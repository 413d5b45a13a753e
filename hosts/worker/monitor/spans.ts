// Times the calls to a machine or its guest, so that `torpor bench` can tell them from the worker's and the bus's time.
import { channel, subscribe, unsubscribe } from 'node:diagnostics_channel';

const SPANS = channel('torpor:spans');

export interface Span {
  phase: 'load' | 'resume' | 'announce' | 'thaw' | 'deliver';
  startMs: number;
  endMs: number;
}

export async function timed<T>(phase: Span['phase'], work: () => Promise<T>): Promise<T> {
  const startMs = performance.now();
  const value = await work();
  SPANS.publish({ phase, startMs, endMs: performance.now() } satisfies Span);
  return value;
}

/** Returns the spans that end in this process while `work` runs. */
export async function spansDuring(work: () => Promise<unknown>): Promise<Span[]> {
  const spans: Span[] = [];
  const collect = (span: unknown): void => void spans.push(span as Span);
  subscribe(SPANS.name, collect);
  try {
    await work();
    return spans;
  } finally {
    unsubscribe(SPANS.name, collect);
  }
}
