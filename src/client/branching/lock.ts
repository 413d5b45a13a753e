// Makes the attempts on one VM run one at a time, with the command `vm.lock`.
import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import pLimit, { type LimitFunction } from 'p-limit';
import { z } from 'zod';
import { DEFAULT_LOCK_EXPIRY, type LockVm } from '../../../schemas/commands/vm/lock.js';
import { durationMs, PositiveDuration } from '../../../schemas/values/duration.js';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { call } from '../calls/commands.js';
import type { RequestOptions } from '../calls/options.js';
import type { VmContext } from '../calls/vm-context.js';

const RENEWALS_PER_EXPIRY = 4;
const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 1000;
const RELEASE_WAIT = '30s';

const Settings = z.strictObject({
  /** How long to wait for the attempts that came first. */
  wait: PositiveDuration.default('15m'),
  /** How soon after this process dies the next attempt may begin. */
  expiry: PositiveDuration.default(DEFAULT_LOCK_EXPIRY),
});
export type LockOptions = z.input<typeof Settings>;

/** An attempt whose step is running. Attempts within the step share its lock, and run one at a time. */
interface RunningAttempt extends Pick<VmContext, 'bus' | 'name'> {
  holder: string;
  oneAtATime: LimitFunction;
  isOpen: boolean;
}

/** The attempts that the current code runs inside, innermost first. */
const enclosing = new AsyncLocalStorage<RunningAttempt[]>();

/** Waits for the VM's lock, and passes `work` the name under which it is held. */
export async function withLock<T>(
  context: VmContext,
  options: LockOptions,
  work: (holder: string) => Promise<T>,
): Promise<T> {
  const { wait, expiry } = parse(Settings, options, 'options of an attempt');
  const outer = enclosing
    .getStore()
    ?.find(({ bus, name, isOpen }) => isOpen && bus === context.bus && name === context.name);
  if (outer) return outer.oneAtATime(() => work(outer.holder));

  const holder = randomUUID();
  const send = async (action: LockVm['action'], request: RequestOptions): Promise<number> => {
    const body = { vm: context.name, holder, action, expiry };
    return (await call(context.bus, 'vm.lock', body, request)).ahead ?? 0;
  };
  const deadlineMs = performance.now() + durationMs(wait);
  const take = (): Promise<number> => send('take', { signal: context.signal });
  // Renewals start now, to keep the place in the queue while the VM's owner is slow to answer.
  // If one comes too late, the rollback or the release reports that.
  const renewing = setInterval(
    () => void send('renew', { wait: expiry }).catch(() => undefined),
    durationMs(expiry) / RENEWALS_PER_EXPIRY,
  );
  let value: T;
  let releaseError: unknown;
  try {
    let ahead = await take();
    for (let pauseMs = FIRST_PAUSE_MS; ahead > 0; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      if (performance.now() >= deadlineMs)
        throw new TorporError(
          'timeout',
          `Another attempt on ${context.name} did not end within ${wait}, and this one has not begun. Try again, or give a longer "wait".`,
        );
      await setTimeout(pauseMs);
      ahead = await take();
    }
    value = await work(holder);
  } finally {
    clearInterval(renewing);
    // If this fails the lock expires.
    await send('release', { wait: RELEASE_WAIT }).catch((error: unknown) => (releaseError = error));
  }
  if (hasCode(releaseError, 'conflict')) throw releaseError;
  return value;
}

/** Runs `step` so that attempts inside it share the lock. Returns after all of them, even those that it did not await. */
export async function sharingLock<T>(
  { bus, name }: VmContext,
  holder: string,
  step: () => T | Promise<T>,
): Promise<T> {
  const running = { bus, name, holder, oneAtATime: pLimit(1), isOpen: true };
  try {
    return await enclosing.run([running, ...(enclosing.getStore() ?? [])], step);
  } finally {
    running.isOpen = false;
    await running.oneAtATime(() => undefined);
  }
}
