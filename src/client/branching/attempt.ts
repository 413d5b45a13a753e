// Runs a step on a VM, and rolls the VM back if the step throws. `vm.lock` lets one attempt run at a time.
import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import pLimit, { type LimitFunction } from 'p-limit';
import { z } from 'zod';
import { DEFAULT_LOCK_EXPIRY, type LockVm } from '../../../schemas/commands/vm/lock.js';
import { durationMs, PositiveDuration } from '../../../schemas/values/duration.js';
import { hasCode, messageOf, TorporError, toTorporError } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { call } from '../calls/commands.js';
import type { RequestOptions } from '../calls/options.js';
import { getVm } from '../calls/status.js';
import type { VmContext } from '../calls/vm-context.js';

const RENEWALS_PER_EXPIRY = 4;
const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 1000;
const RELEASE_WAIT = '30s';
/** How long the snapshot for the rollback stays if this process dies before it can delete it. */
const LEFTOVER_TTL = '7d';

const Settings = z.strictObject({
  /** How long to wait for the attempts that came first. */
  wait: PositiveDuration.default('15m'),
  /** How soon after this process dies the next attempt may begin. */
  expiry: PositiveDuration.default(DEFAULT_LOCK_EXPIRY),
});
export type AttemptOptions = z.input<typeof Settings>;

type Step<T> = () => T | Promise<T>;

/** An attempt whose step is running. Attempts within the step share its lock, and run one at a time. */
interface RunningAttempt extends Pick<VmContext, 'bus' | 'name'> {
  holder: string;
  oneAtATime: LimitFunction;
  isOpen: boolean;
}

/** The attempts that the current code runs inside, innermost first. */
const enclosing = new AsyncLocalStorage<RunningAttempt[]>();

/** Waits for the VM's lock, and holds it while the step is tried. */
export async function attempt<T>(context: VmContext, step: Step<T>, options: AttemptOptions): Promise<T> {
  const { wait, expiry } = parse(Settings, options, 'options of an attempt');
  const outer = enclosing
    .getStore()
    ?.find(({ bus, name, isOpen }) => isOpen && bus === context.bus && name === context.name);
  if (outer) return outer.oneAtATime(() => tryStep(context, step, outer.holder));

  const holder = randomUUID();
  const send = async (action: LockVm['action'], request: RequestOptions): Promise<number> => {
    const body = { vm: context.name, holder, action, expiry };
    return (await call(context.bus, 'vm.lock', body, request)).ahead ?? 0;
  };
  const deadlineMs = performance.now() + durationMs(wait);
  const mustWait = async (): Promise<boolean> => (await send('take', { signal: context.signal })) > 0;
  // Renewals start now, to keep the place in the queue while the VM's owner is slow to answer.
  // A failed renewal is ignored: if another attempt takes the lock, the rollback or the release reports it.
  const renewing = setInterval(
    () => void send('renew', { wait: expiry }).catch(() => undefined),
    durationMs(expiry) / RENEWALS_PER_EXPIRY,
  );
  let value: T;
  let releaseError: unknown;
  try {
    for (let pauseMs = FIRST_PAUSE_MS; await mustWait(); pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      if (performance.now() >= deadlineMs)
        throw new TorporError(
          'timeout',
          `Another attempt on ${context.name} did not end within ${wait}, and this one has not begun. Try again, or give a longer "wait".`,
        );
      await setTimeout(pauseMs);
    }
    value = await tryStep(context, step, holder);
  } finally {
    clearInterval(renewing);
    // If the release fails, the lock expires by itself. Only `conflict` (another attempt took the lock) is thrown.
    await send('release', { wait: RELEASE_WAIT }).catch((error: unknown) => (releaseError = error));
  }
  if (hasCode(releaseError, 'conflict')) throw releaseError;
  return value;
}

async function tryStep<T>(context: VmContext, step: Step<T>, lock: string): Promise<T> {
  const { bus, name: vm, signal } = context;
  // A pending upgrade happens first. Otherwise the step would trigger it, and a rollback would undo it too.
  if ((await getVm(bus, vm)).nextTemplate) await call(bus, 'vm.restore', { vm }, { signal });
  // With no forks, `vm.fork` only takes a snapshot, and does not wait for the store.
  const { snapshot } = await call(bus, 'vm.fork', { vm, count: 0, snapshotTtl: LEFTOVER_TTL }, { signal });
  // If the delete fails the snapshot expires, and the step's own outcome matters more.
  const deleteSnapshot = (): Promise<unknown> =>
    call(bus, 'snapshot.delete', { snapshot }).catch(() => undefined);
  const beganAt = new Date().toISOString();
  let value: T;
  try {
    value = await sharingLock(context, lock, step);
  } catch (cause) {
    await call(bus, 'vm.restore', { vm, snapshot, lock }).catch((error: unknown) => {
      const target = hasCode(error, 'snapshot_damaged') ? `--at ${beganAt}` : `--snapshot ${snapshot}`;
      const remedy = `Roll back with "torpor vm restore ${vm} ${target}".`;
      const message = `The step failed (${messageOf(cause)}), and so did the rollback: ${messageOf(error)} ${remedy}`;
      throw new TorporError({ ...toTorporError(error).toJSON(), message }, undefined, { cause });
    });
    await deleteSnapshot();
    throw cause;
  }
  await deleteSnapshot();
  return value;
}

/** Runs `step` so that attempts inside it share the lock. Waits for those attempts, even if `step` did not. */
async function sharingLock<T>({ bus, name }: VmContext, holder: string, step: Step<T>): Promise<T> {
  const running = { bus, name, holder, oneAtATime: pLimit(1), isOpen: true };
  try {
    return await enclosing.run([running, ...(enclosing.getStore() ?? [])], step);
  } finally {
    running.isOpen = false;
    await running.oneAtATime(() => undefined);
  }
}
