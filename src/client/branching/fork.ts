import { z } from 'zod';
import { CreateVm, type PromoteVm } from '../../../schemas/commands/table.js';
import { hasCode, TorporError, toTorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import { Name } from '../../../schemas/values/names.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { Fork } from '../../../schemas/values/views.js';
import type { CreateOptions } from '../client.js';
import type { VmHandle } from '../handle.js';
import { stepId, toRequestId } from '../calls/ids.js';
import { type RequestOptions, runCommand, split } from '../calls/requests.js';
import { Restored } from '../calls/restored.js';
import { type Context, within } from '../workbench/context.js';

export interface ForkOptions extends Omit<CreateOptions, 'template' | 'snapshot'> {
  /** The default is 1, or the number of `names`. */
  count?: number | undefined;
  names?: string[] | undefined;
  /** Of the snapshot that they start from, which `diff` and `merge` need. It goes with its last fork in any case. */
  snapshotTtl?: string | undefined;
}

export type Child = { name: string } & ({ ok: true; vm: VmHandle } | { ok: false; error: TorporError });

export interface Forked {
  snapshot: string;
  children: Child[];
}

export interface PromoteOptions extends RequestOptions, Pick<PromoteVm, 'caller'> {
  /** Deletes no fork. */
  keep?: boolean | undefined;
  /** Promotes even if the parent has changed since the fork. The parent's state is kept as a snapshot. */
  force?: boolean | undefined;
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

  await client.snapshot(parent, {
    ...asked,
    id: stepId(id, 'snapshot'),
    name: snapshot,
    ttl: snapshotTtl,
    forks: names,
  });
  const children = await Promise.all(
    names.map((name) =>
      // Under this id, hosts can tell whether the snapshot still has a fork to come.
      client.create(name, { ...options, ...asked, id: snapshot, snapshot }).then(
        (): Child => ({ name, ok: true, vm: client.vm(name) }),
        (error: unknown): Child => ({ name, ok: false, error: toTorporError(error) }),
      ),
    ),
  );
  asked.signal?.throwIfAborted();
  if (await isNoneLeft(context, children)) await client.deleteSnapshot(snapshot).catch(unlessGone);
  return { snapshot, children };
}

/** A host deletes the snapshot with its last fork, but not while the create of another has no result. */
async function isNoneLeft({ client }: Context, children: Child[]): Promise<boolean> {
  for (const child of children) {
    // A create that failed for now may have left a VM, or still be queued.
    if (!child.ok && child.error.retryable) return false;
    if (child.ok && (await client.get(child.name).catch(unlessGone))?.state !== 'deleted') return false;
  }
  return true;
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

export async function promote(context: Context, given: PromoteOptions): Promise<Restored> {
  const [fields, asked] = split(within(context, given));
  const body = { ...fields, vm: (await parentOf(context)).vm, fork: context.name };
  return runCommand(context.bus, { subject: 'vm.promote', body, result: Restored }, asked);
}

function unlessGone(error: unknown): undefined {
  if (!hasCode(error, 'not_found')) throw error;
}
