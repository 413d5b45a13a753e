import { TorporError } from '../../../schemas/errors.js';
import type { StoreReport } from '../../../schemas/records/store.js';
import type { Bus } from '../../../src/bus/bus.js';
import { GRACE_MS, METADATA_FOLDER, type Store } from '../stores/store.js';
import { checkBinding } from './bind.js';
import { CollectorLease } from './collector-lease.js';
import { mark } from './mark.js';
import { sweep } from './sweep.js';

export const RUN_LIMIT_MS = 24 * 3_600_000;
const CLOCK_KEY = `${METADATA_FOLDER}/clock`;

interface CollectOptions {
  /** Writes nothing, and reports what a run would do. */
  dryRun?: boolean | undefined;
  /** Only tests may set the grace period, as uploads rely on the default. */
  graceMs?: number;
  signal?: AbortSignal;
}

/** Runs one mark-and-sweep garbage collection of the store, and saves its report on the bus. */
export async function collect(
  bus: Pick<Bus, 'store' | 'vms' | 'snapshots' | 'templates'>,
  store: Store,
  { dryRun = false, graceMs = GRACE_MS, signal }: CollectOptions = {},
): Promise<StoreReport> {
  const startMs = performance.now();
  const identity = await checkBinding(bus, store);
  if (!identity) {
    const message = `The snapshot store ${store.location} is not bound to this bus. Start a host on both first.`;
    throw new TorporError('conflict', message);
  }
  const lease = dryRun ? undefined : await CollectorLease.take(bus.store.collector);
  const assertMayContinue = async (): Promise<void> => {
    signal?.throwIfAborted();
    if (performance.now() - startMs > RUN_LIMIT_MS)
      throw new TorporError(
        'timeout',
        'The collection did not end in a day. Run it nearer to the bus and the store.',
      );
    await lease?.assertHeld();
  };
  try {
    const oldUntilMs = (dryRun ? Date.now() : await storeTimeMs(store)) - graceMs;
    const marks = await mark(bus, store, graceMs, assertMayContinue);
    const { inheritedUntilMs = -Infinity } = identity;
    const counts = await sweep(store, marks, { oldUntilMs, inheritedUntilMs, dryRun, assertMayContinue });
    const report: StoreReport = {
      format: 1,
      time: new Date().toISOString(),
      durationMs: Math.round(performance.now() - startMs),
      ...counts,
      vms: marks.vms,
      obstacle: marks.obstacle,
    };
    if (!dryRun) await bus.store.report.put(report, (await bus.store.report.get())?.revision ?? 0);
    return report;
  } finally {
    // If the bus is unreachable the lease expires by itself, and that failure must not hide the original error.
    await lease?.release().catch(() => undefined);
  }
}

/** Writes a small object to learn the store's own time. Ages are then right even if this machine's clock is not. */
async function storeTimeMs(store: Store): Promise<number> {
  await store.put(CLOCK_KEY, Buffer.from('\n'));
  for await (const { key, writtenMs } of store.list(METADATA_FOLDER)) if (key === CLOCK_KEY) return writtenMs;
  const message = `The snapshot store ${store.location} does not list what was just written to it. Use a strongly consistent one.`;
  throw new TorporError('store_unavailable', message);
}
