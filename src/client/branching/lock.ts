// Has the attempts on one VM take turns, through `vm.lock`.
import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import pLimit, { type LimitFunction } from 'p-limit';
import { z } from 'zod';
import { DEFAULT_LOCK_EXPIRY, type LockVm } from '../../../schemas/commands/table.js';
import { durationMs, PositiveDuration } from '../../../schemas/values/duration.js';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { type RequestOptions, runCommand } from '../calls/requests.js';
import type { Context } from '../workbench/context.js';

const RENEWALS = 4;
const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [50, 1000];
const RELEASE_WAIT = '30s';

const Settings = z.strictObject({
  /** How long to wait for the attempts that came first. */
  wait: PositiveDuration.default('15m'),
  /** How soon after this process dies the next attempt may begin. */
  expiry: PositiveDuration.default(DEFAULT_LOCK_EXPIRY),
});
export type LockOptions = z.input<typeof Settings>;

const Place = z.object({ ahead: z.int().default(0) });

/** An attempt whose step is running. Attempts within the step share its lock, and take turns among themselves. */
interface Scope extends Pick<Context, 'client' | 'name'> {
  holder: string;
  inTurn: LimitFunction;
  isOpen: boolean;
}

/** Innermost first. */
const scopes = new AsyncLocalStorage<Scope[]>();

/** `work` is given the name under which it holds the lock. */
export async function withLock<T>(
  context: Context,
  options: LockOptions,
  work: (holder: string) => Promise<T>,
): Promise<T> {
  const { wait, expiry } = parse(Settings, options, 'options of an attempt');
  const outer = scopes
    .getStore()
    ?.find(({ client, name, isOpen }) => isOpen && client === context.client && name === context.name);
  if (outer) return outer.inTurn(() => work(outer.holder));

  const holder = randomUUID();
  const ask = async (action: LockVm['action'], asked: RequestOptions): Promise<number> => {
    const body = { vm: context.name, holder, action, expiry };
    return (await runCommand(context.bus, { subject: 'vm.lock', body, result: Place }, asked)).ahead;
  };
  const byMs = performance.now() + durationMs(wait);
  const take = (): Promise<number> => ask('take', { signal: context.signal });
  // The place stays while the VM's owner is slow to answer. If a renewal is too late, the rollback or the release says so.
  const renewing = setInterval(
    () => void ask('renew', { wait: expiry }).catch(() => undefined),
    durationMs(expiry) / RENEWALS,
  );
  let value: T;
  let releaseError: unknown;
  try {
    let ahead = await take();
    for (let pauseMs = FIRST_PAUSE_MS; ahead > 0; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      if (performance.now() >= byMs)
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
    await ask('release', { wait: RELEASE_WAIT }).catch((error: unknown) => (releaseError = error));
  }
  if (hasCode(releaseError, 'conflict')) throw releaseError;
  return value;
}

/** Ends only after the attempts that `step` has begun, even those that it did not wait for. */
export async function sharingLock<T>(
  { client, name }: Context,
  holder: string,
  step: () => T | Promise<T>,
): Promise<T> {
  const scope = { client, name, holder, inTurn: pLimit(1), isOpen: true };
  try {
    return await scopes.run([scope, ...(scopes.getStore() ?? [])], step);
  } finally {
    scope.isOpen = false;
    await scope.inTurn(() => undefined);
  }
}
