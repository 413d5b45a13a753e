// Finds what a fork has changed in a folder since it was forked.
import { randomBytes } from 'node:crypto';
import { createTwoFilesPatch, FILE_HEADERS_ONLY } from 'diff';
import { hasCode, TorporError } from '../../../../schemas/errors.js';
import { MIB } from '../../../../schemas/limits.js';
import { call } from '../../calls/commands.js';
import { type VmContext, withContextSignal } from '../../calls/vm-context.js';
import { readable } from '../../workbench/listing.js';
import { originOf } from '../fork.js';
import { type FolderOptions, isSame, Side, textOf, touchedPaths, type Version, withSpool } from './side.js';

const PATCHES_CHARACTERS = 32 * MIB;
const MAX_EDITS = 5000;
/** How long the temporary VM stays if this process dies before it can delete it. */
const LEFTOVER_TTL = '1h';

export type DiffOptions = FolderOptions;

export interface Change {
  /** Relative to the folder. */
  path: string;
  change: 'added' | 'modified' | 'deleted';
  type: 'file' | 'dir' | 'symlink';
  /** The new permissions, if they changed. */
  mode?: number;
  /** A unified diff, for a text file of up to 1 MiB. */
  patch?: string;
}

interface Comparison {
  base: Side;
  branch: Side;
  /** The paths whose type, mode or content differs, sorted. */
  paths: string[];
}

export function diff(context: VmContext, folder: string, options: DiffOptions): Promise<Change[]> {
  return withSpool(async (spool) => {
    const { base, branch, paths } = await compare(context, { folder, spool }, options);
    return describe(paths.map((path) => [path, base.versions.get(path), branch.versions.get(path)]));
  });
}

/** Reads the folder as it was at the fork from a temporary VM, which has the snapshot's files and none of its processes. */
export async function compare(
  context: VmContext,
  { folder, spool }: { folder: string; spool: string },
  options: FolderOptions,
): Promise<Comparison> {
  const parent = await originOf(context);
  const gone = new TorporError(
    'not_found',
    `The snapshot ${parent.snapshot}, which ${context.name} was forked from, is deleted. Copy the folder with "torpor vm cp".`,
  );
  const name = `base-${randomBytes(8).toString('hex')}`;
  const { wait, signal, traceparent } = withContextSignal(context, options);
  const body = {
    vm: name,
    snapshot: parent.snapshot,
    filesOnly: true,
    network: 'none' as const,
    deleteAfter: LEFTOVER_TTL,
  };
  try {
    const { vm } = await call(context.bus, 'vm.create', body, { wait, signal, traceparent }).catch(
      (error: unknown) => {
        throw hasCode(error, 'not_found') ? gone : error;
      },
    );
    if (vm.parent?.digest !== parent.digest) throw gone;
    const [base, branch] = await Promise.all([
      new Side({ ...context, name }, folder, options).list(),
      new Side(context, folder, options).list(),
    ]);
    if (!base.exists && !branch.exists)
      throw new TorporError('not_found', `There is no folder ${folder} in ${context.name}. Check the path.`);
    const touched = touchedPaths(base.versions, branch.versions);
    await Promise.all([base.fetch(touched, spool), branch.fetch(touched, spool)]);
    return {
      base,
      branch,
      paths: touched.filter((path) => !isSame(base.versions.get(path), branch.versions.get(path))),
    };
  } finally {
    await call(context.bus, 'vm.delete', { vm: name }, { wait: '1m' }).catch(() => undefined);
  }
}

export async function describe(
  pairs: [path: string, before: Version | undefined, after: Version | undefined][],
): Promise<Change[]> {
  const changes: Change[] = [];
  let characters = 0;
  for (const [name, before, after] of pairs) {
    const path = readable(name);
    const type = (after ?? before)?.type;
    const patch = characters < PATCHES_CHARACTERS ? await patchOf(path, before, after) : undefined;
    characters += patch?.length ?? 0;
    changes.push({
      path,
      change: before ? (after ? 'modified' : 'deleted') : 'added',
      type: type === 'dir' || type === 'symlink' ? type : 'file',
      ...(before && after && before.mode !== after.mode && { mode: after.mode }),
      ...(patch !== undefined && { patch }),
    });
  }
  return changes;
}

async function patchOf(
  path: string,
  before: Version | undefined,
  after: Version | undefined,
): Promise<string | undefined> {
  const [old, fresh] = await Promise.all(
    [before, after].map(async (version) => (version ? (await textOf(version))?.toString() : '')),
  );
  if (old === undefined || fresh === undefined || old === fresh) return undefined;
  const settings = { context: 3, headerOptions: FILE_HEADERS_ONLY, maxEditLength: MAX_EDITS };
  return createTwoFilesPatch(
    before ? `a/${path}` : '/dev/null',
    after ? `b/${path}` : '/dev/null',
    old,
    fresh,
    undefined,
    undefined,
    settings,
  );
}
