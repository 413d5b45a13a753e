// Runs garbage collection on a schedule that all hosts share, each time in a child process.
import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { execaNode } from 'execa';
import type { Logger } from 'pino';
import { TorporError } from '../../../schemas/errors.js';
import type { StoreReport } from '../../../schemas/records/store.js';
import type { Bus } from '../../../src/bus/bus.js';
import { RUN_LIMIT_MS } from './collect.js';
import { type CollectorRequest, CollectorResponse, STOP_LIMIT_MS } from './collector-protocol.js';

const POLL_MS = 60_000;

interface PeriodicOptions extends CollectorRequest {
  bus: Bus;
  /** The interval between collections across the whole fleet. With Infinity, this host starts no collection. */
  everyMs: number;
  log: Logger;
  signal: AbortSignal;
}

/** Runs until the signal aborts and any collector process has exited. It logs failures and never throws. */
export async function collectPeriodically(options: PeriodicOptions): Promise<void> {
  const { bus, url, location, keyFile, everyMs, log, signal } = options;
  if (everyMs === Infinity) return;
  let reconnects = 0;
  const onReconnect = (): number => ++reconnects;
  bus.on('reconnect', onReconnect);
  for (;;) {
    const before = reconnects;
    try {
      await setTimeout(Math.min(everyMs, POLL_MS), undefined, { signal });
      // A reconnect skips this round, so that hosts first get time to record the uploads that ended during the outage.
      if (reconnects !== before || !(await claimNextRun(bus, everyMs)) || reconnects !== before) continue;
      const report = await runCollector({ url, location, keyFile }, signal);
      if (report.obstacle === null) log.info({ report }, 'The store was collected.');
      else log.warn({ report }, `Nothing in the store can be freed. ${report.obstacle}`);
    } catch (error) {
      if (signal.aborted || bus.closed.aborted) break;
      log.warn({ err: error }, 'The store could not be collected. It will be tried again.');
    }
  }
  bus.off('reconnect', onReconnect);
}

/** Returns true if a collection is due and this host won the compare-and-set to run it. */
async function claimNextRun({ store }: Pick<Bus, 'store'>, everyMs: number): Promise<boolean> {
  const current = await store.schedule.get();
  if (current && current.value.untilMs > Date.now()) return false;
  const claim = { format: 1, holder: randomUUID(), untilMs: Date.now() + everyMs } as const;
  return (await store.schedule.put({ ...current?.value, ...claim }, current?.revision ?? 0)) !== undefined;
}

/** The collector has a process of its own, because its memory use grows with the fleet. */
async function runCollector(request: CollectorRequest, signal: AbortSignal): Promise<StoreReport> {
  signal.throwIfAborted();
  const { ipcOutput, shortMessage } = await execaNode(new URL('./collector-main.js', import.meta.url), {
    nodeOptions: [],
    ipcInput: request,
    stdin: 'ignore',
    stdout: 'ignore',
    reject: false,
    cancelSignal: signal,
    timeout: RUN_LIMIT_MS,
    forceKillAfterDelay: STOP_LIMIT_MS,
  });
  const response = CollectorResponse.safeParse(ipcOutput[0]).data;
  if (!response) {
    const message = `The collector ended with no report (${shortMessage ?? 'no error'}). Run "torpor store gc" to see why.`;
    throw new TorporError('internal', message);
  }
  if ('error' in response) throw new TorporError(response.error);
  return response.report;
}
