import { messageOf, TorporError, toTorporError } from '../../../schemas/errors.js';
import { type Context, within } from '../workbench/context.js';
import { type LockOptions, sharingLock, withLock } from './lock.js';

/** Of the snapshot to roll back to, in case this process dies. */
const LEFTOVER_TTL = '7d';

export type AttemptOptions = LockOptions;

export function attempt<T>(
  context: Context,
  step: () => T | Promise<T>,
  options: AttemptOptions,
): Promise<T> {
  return withLock(context, options, (lock) => tryStep(context, step, lock));
}

async function tryStep<T>(context: Context, step: () => T | Promise<T>, lock: string): Promise<T> {
  const { client, name } = context;
  // The step would bring on an upgrade that is due, and a rollback would then undo that too.
  if ((await client.get(name)).nextTemplate) await client.restore(name, within(context, {}));
  const { name: snapshot } = await client.snapshot(
    name,
    within(context, { ttl: LEFTOVER_TTL, signal: undefined }),
  );
  // If this fails the snapshot expires, and the step's own outcome matters more.
  const forget = (): Promise<unknown> => client.deleteSnapshot(snapshot).catch(() => undefined);
  let value: T;
  try {
    value = await sharingLock(context, lock, step);
  } catch (cause) {
    await client.restore(name, { snapshot, lock }).catch((error: unknown) => {
      const remedy = `Roll back with "torpor vm restore ${name} --snapshot ${snapshot}".`;
      const message = `The step failed (${messageOf(cause)}), and so did the rollback: ${messageOf(error)} ${remedy}`;
      throw new TorporError({ ...toTorporError(error).toJSON(), message }, undefined, { cause });
    });
    await forget();
    throw cause;
  }
  await forget();
  return value;
}
