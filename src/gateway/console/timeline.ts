// The data that the console shows for one VM: its details, and a timeline of when it was awake, asleep or failed.
import { z } from 'zod';
import { durationMs } from '../../../schemas/values/duration.js';
import { EVENT_DATA } from '../../../schemas/events/events.js';
import type { CloudEvent, Torpor, Vm } from '../../client/index.js';
import { matchesAny } from '../../../schemas/values/patterns.js';
import type { Principal } from '../../access/principal.js';
import type { Range, Span, VmDetail } from './views.js';

const MAX_EVENTS = 1000;

const Restored = EVENT_DATA['vm.restored']
  .pick({ generation: true, host: true, timings: true })
  .extend({ reason: z.string() });
const Judged = EVENT_DATA['branch.judged'].pick({ verdict: true, score: true, reason: true });
const STATE_AFTER: Record<string, Span['state'] | 'deleted' | undefined> = {
  'torpor.vm.restored': 'awake',
  'torpor.vm.evicted': 'asleep',
  'torpor.vm.failed': 'failed',
  'torpor.vm.deleted': 'deleted',
};

export async function describeVm(
  client: Pick<Torpor, 'get' | 'events'>,
  principal: Principal,
  name: string,
  range: Range,
): Promise<VmDetail> {
  const { uid, createdAt } = await client.get(name);
  const fromMs = Math.max(Date.parse(createdAt), range === 'all' ? 0 : Date.now() - durationMs(range));
  // The page waits for changes after `seq`. It is the lower of the two reads' ends, so that no event is missed.
  let seq = Infinity;
  const read = async (type: string, sinceMs: number, last: number): Promise<CloudEvent[]> => {
    const events: CloudEvent[] = [];
    const onStream = ({ lastSeq }: { lastSeq: number }): void => void (seq = Math.min(seq, lastSeq));
    for await (const event of client.events({ vm: name, type, since: new Date(sinceMs), last, onStream }))
      events.push(event);
    return events;
  };
  const [changes, verdicts] = await Promise.all([
    read('vm.*', fromMs, MAX_EVENTS),
    read('branch.judged', Date.parse(createdAt), 1),
  ]);
  // A record changes before its event is published. So the record is read again here, and is never older than the events.
  const vm = await client.get(name);
  const distinct = [...new Map(changes.map((event) => [event.id, event])).values()];
  const ofThisUid = distinct.filter(({ data }) => data.uid === uid);
  const isCut = changes.length >= MAX_EVENTS;
  return {
    name,
    state: vm.state,
    host: vm.host,
    createdAt: vm.createdAt,
    labels: vm.labels,
    template: `${vm.template.name}@${vm.template.version}`,
    generation: vm.generation?.counter ?? null,
    parent: vm.parent && matchesAny(principal.vms, vm.parent.vm) ? vm.parent.vm : null,
    error: (vm.error ?? vm.unplaced)?.message ?? null,
    verdict: Judged.safeParse(verdicts.findLast(({ data }) => data.uid === uid)?.data).data ?? null,
    spans: toSpans(ofThisUid, vm.state, isCut || fromMs === Date.parse(createdAt) ? undefined : fromMs),
    isCut,
    nowMs: Date.now(),
    seq: Number.isFinite(seq) ? seq : 0,
  };
}

/** Turns a VM's events into spans of time. Pass `fromMs` only if no event since then is missing. The spans then begin there. */
export function toSpans(events: CloudEvent[], now: Vm['state'], fromMs: number | undefined): Span[] {
  const changes = events.filter(({ type }) => STATE_AFTER[type]);
  const [first] = changes;
  const before = first ? stateBefore(first) : now === 'starting' ? 'asleep' : STATE_OF[now];
  const isFromCreation = first && events[0]?.type === 'torpor.vm.created';
  const spans: Span[] =
    fromMs === undefined || !before || isFromCreation ? [] : [{ state: before, fromMs, toMs: null }];
  for (const { type, time, data } of changes) {
    const state = STATE_AFTER[type];
    const last = spans.at(-1);
    // The clocks of hosts differ, and a span must not end before it begins.
    const atMs = Math.max(Date.parse(time), last?.fromMs ?? 0);
    const reason = typeof data.reason === 'string' ? data.reason : undefined;
    if (last)
      Object.assign(last, { toMs: atMs, endedBy: state === 'asleep' || state === 'awake' ? reason : state });
    if (!state || state === 'deleted') break;
    spans.push({ state, fromMs: atMs, toMs: null, restore: state === 'awake' ? restoreOf(data) : undefined });
  }
  return spans;
}

const STATE_OF = {
  running: 'awake',
  hibernating: 'awake',
  hibernated: 'asleep',
  failed: 'failed',
  deleted: undefined,
} as const;

/** The VM's state before this event, or undefined if the event does not show that. */
function stateBefore({ type, data }: CloudEvent): Span['state'] | undefined {
  if (type === 'torpor.vm.evicted') return 'awake';
  if (type !== 'torpor.vm.restored') return undefined;
  return data.reason === 'wake' ? 'asleep' : data.reason === 'recover' ? 'failed' : undefined;
}

function restoreOf(data: unknown): Span['restore'] {
  const restored = Restored.safeParse(data).data;
  if (!restored) return undefined;
  const { generation, reason, host, timings } = restored;
  return { ...generation, reason, host, wakeMs: timings.totalMs ?? null };
}
