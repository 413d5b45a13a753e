// The responses of the console's data routes. The page's bundle includes this file, so it uses the small build of zod.
import * as z from 'zod/mini';

const text = z.string();
const number = z.number();

export const RANGES = ['1h', '24h', '7d', 'all'] as const;
export type Range = (typeof RANGES)[number];

export const VmPage = z.object({
  vms: z.array(z.object({ name: text, state: text, generation: z.nullable(number) })),
  next: z.nullable(text),
  /** The search gave up before the end of the names. */
  isCut: z.boolean(),
});
export type VmPage = z.infer<typeof VmPage>;

const Host = z.object({
  id: text,
  hostname: text,
  state: text,
  driver: text,
  vms: number,
  memoryMib: number,
  freeMib: number,
  labels: z.record(text, text),
});

export const HostList = z.object({
  /** Null for a token that is limited to some VMs. */
  hosts: z.nullable(z.array(Host)),
  more: number,
});
export type HostList = z.infer<typeof HostList>;

export const Span = z.object({
  state: z.enum(['awake', 'asleep', 'failed']),
  fromMs: number,
  /** Null while the span lasts. */
  toMs: z.nullable(number),
  /** The restore that began an awake span, unless that was before the timeline begins. */
  restore: z.optional(
    z.object({ counter: number, token: text, reason: text, host: text, wakeMs: z.nullable(number) }),
  ),
  endedBy: z.optional(text),
});
export type Span = z.infer<typeof Span>;

export const VmDetail = z.object({
  name: text,
  state: text,
  template: text,
  createdAt: text,
  host: z.nullable(text),
  generation: z.nullable(number),
  parent: z.nullable(text),
  error: z.nullable(text),
  labels: z.record(text, text),
  verdict: z.nullable(z.object({ verdict: text, score: z.optional(number), reason: z.optional(text) })),
  spans: z.array(Span),
  /** The range has more events than are read, so the spans begin later. */
  isCut: z.boolean(),
  nowMs: number,
  /** The response includes every change up to this sequence of the event stream. */
  seq: number,
});
export type VmDetail = z.infer<typeof VmDetail>;

export const Change = z.object({ hasChanged: z.boolean() });

export const Family = z.object({
  /** Each parent is followed by its descendants. */
  nodes: z.array(z.object({ name: text, state: text, depth: number, isChosen: z.boolean() })),
  /** How many relatives are left out. Null while that is not known. */
  more: z.nullable(number),
});
export type Family = z.infer<typeof Family>;

export const Failure = z.object({ error: z.object({ code: text, message: text }) });

/** The share of time that the VM slept, from 0 to 1. Time in which it was failed counts as neither asleep nor awake. */
export function shareAsleep(spans: Span[], nowMs: number): number | undefined {
  const totalMs = { awake: 0, asleep: 0, failed: 0 };
  for (const { state, fromMs, toMs } of spans) totalMs[state] += Math.max((toMs ?? nowMs) - fromMs, 0);
  const { asleep, awake } = totalMs;
  return asleep + awake > 0 ? asleep / (asleep + awake) : undefined;
}
