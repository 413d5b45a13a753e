// Forks a VM from a snapshot of it, and promotes a fork in its parent's place.
import { z } from 'zod';
import type { CommandBody } from '../../../schemas/commands/table.js';
import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { Fork } from '../../../schemas/values/views.js';
import { call } from '../calls/commands.js';
import { stepId, toRequestId } from '../calls/ids.js';
import { type RequestOptions, splitOptions } from '../calls/options.js';
import { type Restored, toRestored } from '../calls/restored.js';
import { getVm } from '../calls/status.js';
import { type VmContext, withContextSignal } from '../calls/vm-context.js';

export interface ForkOptions
  extends RequestOptions, Omit<CommandBody<'vm.create'>, 'vm' | 'template' | 'snapshot'> {
  /** How many forks to make. The default is 1, or the number of `names`. */
  count?: number | undefined;
  names?: string[] | undefined;
  /** How long to keep the forks' snapshot, which `diff` and `merge` need. It is always deleted with its last fork. */
  snapshotTtl?: string | undefined;
}

export interface PromoteOptions extends RequestOptions, Pick<CommandBody<'vm.promote'>, 'caller'> {
  /** Keeps all the forks, instead of deleting them. */
  keep?: boolean | undefined;
  /** Promotes even if the parent has changed since the fork. The parent's state is kept as a snapshot. */
  force?: boolean | undefined;
}

interface NewFork {
  name: string;
  /** Set if the fork could not be created. */
  error?: TorporError;
}

/** Derives the names from the call's id, so that they are known before the call has its result. 50 characters of `parent` keep a name within 63. */
export function forkNames(parent: string, id: string, count: number): { snapshot: string; names: string[] } {
  const stem = stepId(id, parent);
  const length = parse(z.int().min(1).max(LIMITS.forks), count, 'count');
  return {
    snapshot: `fork-${stem}`,
    names: Array.from({ length }, (_, index) => `${parent.slice(0, 50)}-${stem.slice(0, 8)}-${index + 1}`),
  };
}

export async function fork(
  context: VmContext,
  options: ForkOptions,
): Promise<{ snapshot: string; forks: NewFork[] }> {
  const { bus, name: vm } = context;
  const [fields, request] = splitOptions(withContextSignal(context, options));
  const id = toRequestId(request.id);
  const { snapshot, names } = forkNames(vm, id, fields.count ?? fields.names?.length ?? 1);
  const body = { ...fields, vm, snapshot, names: fields.names ?? names };
  const { children } = await call(bus, 'vm.fork', body, { ...request, id: stepId(id, 'fork') });
  const forks = children.map((child) => ({
    name: child.name,
    ...(!child.ok && { error: new TorporError(child.error) }),
  }));
  return { snapshot, forks };
}

/** Returns the VM and the snapshot that a fork was made from. Throws if the VM is not a fork. */
export async function originOf({ bus, name }: VmContext): Promise<Fork['parent']> {
  const { parent } = await getVm(bus, name);
  if (parent) return parent;
  throw new TorporError('invalid_request', `${name} is not a fork. Make one with "torpor vm fork".`);
}

/** Returns the name of a fork's parent. Throws if that VM has been deleted. */
export async function parentOf(context: VmContext): Promise<string> {
  const { bus, name } = context;
  const parent = await originOf(context);
  const found = await getVm(bus, parent.vm);
  if (found.uid === parent.uid && found.state !== 'deleted') return parent.vm;
  const problem = `${parent.vm}, which ${name} was forked from, has been deleted.`;
  throw new TorporError('not_found', `${problem} Go on with ${name} itself.`);
}

export async function promote(context: VmContext, options: PromoteOptions): Promise<Restored> {
  const [fields, request] = splitOptions(withContextSignal(context, options));
  const body = { ...fields, vm: await parentOf(context), fork: context.name };
  return toRestored(await call(context.bus, 'vm.promote', body, request));
}
