/** Header names as Torpor writes them. It reads them in any case. */
export const HEADER = {
  id: 'Torpor-Id',
  template: 'Torpor-Template',
  snapshot: 'Torpor-Snapshot',
  error: 'Torpor-Error',
  attempt: 'Torpor-Attempt',
  replay: 'Torpor-Replay',
  /** The id that a resent dead letter had at first. */
  originalId: 'Torpor-Original-Id',
  /** `<key> <count>`: the message's bytes are in that many parts, which were stored first. */
  parts: 'Torpor-Parts',
  timer: 'Torpor-Timer',
  /** A chunk's position within its attempt, counted from 0. */
  index: 'Torpor-Index',
  generation: 'Torpor-Generation',
  generationCounter: 'Torpor-Generation-Counter',
  /** Identifies the stored request that a result or reply answers. A repeat has the same id but another receipt. */
  receipt: 'Torpor-Receipt',
  traceparent: 'traceparent',
  contentType: 'Content-Type',
} as const;

export type HeaderList = [name: string, value: string][];

export function headerValue(headers: HeaderList, name: string): string | undefined {
  const wanted = name.toLowerCase();
  return headers.find(([key]) => key.toLowerCase() === wanted)?.[1];
}
