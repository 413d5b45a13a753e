import { z } from 'zod';
import { CreateVm } from '../../../schemas/commands.js';
import { hasCode, TorporError, toTorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import { Name } from '../../../schemas/names.js';
import { parse } from '../../../schemas/parse.js';
import type { Fork, Vm } from '../../../schemas/views.js';
import type { CreateOptions } from '../client.js';
import type { VmHandle } from '../handle.js';
import { stepId, toRequestId } from '../ids.js';
import { type RequestOptions, split } from '../requests.js';
import { type Context, within } from '../workbench/context.js';

/** A snapshot that `fork` named. Any other is the user's to delete. */
const FORK_SNAPSHOT = /^fork-[0-9a-f]{20}$/;
/** Of a snapshot that is only a step, in case its maker dies. */
export const LEFTOVER_TTL = '7d';

export interface ForkOptions extends Omit<CreateOptions, 'template' | 'snapshot'> {
  /** The default is 1, or the number of `names`. */
  count?: number | undefined;
  names?: string[] | undefined;
  /** Of the snapshot that they start from, which `diff` and `merge` need. By default it stays until a promotion. */
  snapshotTtl?: string | undefined;
}

export type Child = { name: string } & ({ ok: true; vm: VmHandle } | { ok: false; error: TorporError });

export interface Forked {
  snapshot: string;
  children: Child[];
}

export interface PromoteOptions extends RequestOptions {
  /** Deletes no fork. */
  keep?: boolean | undefined;
}

/** The same for the same id, so that a repeat finds what it made. */
export function forkNames(parent: string, id: string, count: number): { snapshot: string; names: string[] } {
  const stem = stepId(id, parent);
  const length = parse(z.int().min(1).max(LIMITS.forks), count, 'count');
  return {
    snapshot: `fork-${stem}`,
    names: Array.from({ length }, (_, index) => `${parent.slice(0, 50)}-${stem.slice(0, 8)}-${index + 1}`),
  };
}

export async function fork(context: Context, given: ForkOptions): Promise<Forked> {
  const { client, name: parent } = context;
  const [{ count, names: chosen, snapshotTtl, ...options }, asked] = split(within(context, given));
  const id = toRequestId(asked.id);
  const { snapshot, names: madeUp } = forkNames(parent, id, count ?? chosen?.length ?? 1);
  const names = parse(z.array(Name), chosen ?? madeUp, 'names');
  if (new Set(names).size !== madeUp.length || names.length !== madeUp.length)
    throw new TorporError('invalid_request', 'Give each fork a name of its own, or give only "count".');
  parse(CreateVm, { ...options, vm: parent, snapshot }, 'options of a fork');

  await client.snapshot(parent, { ...asked, id: stepId(id, 'snapshot'), name: snapshot, ttl: snapshotTtl });
  const children = await Promise.all(
    names.map((name) =>
      client.create(name, { ...options, ...asked, id: stepId(id, 'create'), snapshot }).then(
        (): Child => ({ name, ok: true, vm: client.vm(name) }),
        (error: unknown): Child => ({ name, ok: false, error: toTorporError(error) }),
      ),
    ),
  );
  asked.signal?.throwIfAborted();
  if (children.every((child) => !child.ok && !child.error.retryable))
    await client.deleteSnapshot(snapshot).catch(unlessGone);
  return { snapshot, children };
}

/** Refuses a VM that is no fork, and one whose parent is gone. */
export async function parentOf({ client, name }: Context): Promise<Fork['parent']> {
  const { parent } = await client.get(name);
  if (!parent)
    throw new TorporError('invalid_request', `${name} is not a fork. Make one with "torpor vm fork".`);
  const found = await client.get(parent.vm);
  if (found.uid === parent.uid && found.state !== 'deleted') return parent;
  throw new TorporError(
    'not_found',
    `${parent.vm}, which ${name} was forked from, has been deleted. Go on with ${name} itself.`,
  );
}

/** Nothing is deleted until the parent stands on the winner's snapshot, which is in the store. */
export async function promote(context: Context, given: PromoteOptions): Promise<Vm> {
  const { client, name } = context;
  const { keep, ...asked } = within(context, given);
  const id = toRequestId(asked.id);
  const step = (what: string): RequestOptions => ({ ...asked, id: stepId(id, what) });
  const parent = await parentOf(context);
  const { name: snapshot } = await client.snapshot(name, { ...step('snapshot'), ttl: LEFTOVER_TTL });
  const promoted = await client.restore(parent.vm, { ...step('restore'), snapshot });
  await client.deleteSnapshot(snapshot, step('forget')).catch(unlessGone);
  if (keep) return promoted;

  const forks = (await client.listForks(parent.vm)).filter(
    (each) =>
      each.state !== 'deleted' &&
      each.parent.snapshot === parent.snapshot &&
      each.parent.digest === parent.digest,
  );
  await Promise.all(forks.map((each) => client.delete(each.name, step('delete')).catch(unlessGone)));
  if (FORK_SNAPSHOT.test(parent.snapshot))
    await client.deleteSnapshot(parent.snapshot, step('end')).catch(unlessGone);
  return promoted;
}

function unlessGone(error: unknown): undefined {
  if (!hasCode(error, 'not_found')) throw error;
}
