import { randomBytes } from 'node:crypto';
import { createTwoFilesPatch, FILE_HEADERS_ONLY } from 'diff';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { type Context, within } from '../workbench/context.js';
import { readable } from '../workbench/listing.js';
import { type FolderOptions, isSame, Side, textOf, touchedPaths, type Version, withSpool } from './side.js';

const PATCHES_CHARACTERS = 32 * MIB;
const MOST_EDITS = 5000;
/** In case this process dies. */
const BASE_LIFE = '1h';

export type DiffOptions = FolderOptions;

export interface Change {
  /** Within the folder. */
  path: string;
  change: 'added' | 'modified' | 'deleted';
  type: 'file' | 'dir' | 'symlink';
  /** Its new permissions, if they changed. */
  mode?: number;
  /** In unified form, for a text file of up to 1 MiB. */
  patch?: string;
}

export interface Compared {
  base: Side;
  branch: Side;
  /** Those that really differ, sorted. */
  paths: string[];
}

export function diff(context: Context, folder: string, options: DiffOptions): Promise<Change[]> {
  return withSpool(async (spool) => {
    const { base, branch, paths } = await compare(context, { folder, spool }, options);
    return describe(paths.map((path) => [path, base.versions.get(path), branch.versions.get(path)]));
  });
}

/** The folder as it was at the fork is read from a passing VM that has the snapshot's files and none of its processes. */
export async function compare(
  context: Context,
  { folder, spool }: { folder: string; spool: string },
  options: FolderOptions,
): Promise<Compared> {
  const { client } = context;
  const { parent } = await client.get(context.name);
  if (!parent)
    throw new TorporError(
      'invalid_request',
      `${context.name} is not a fork. Make one with "torpor vm fork".`,
    );
  const gone = new TorporError(
    'not_found',
    `The snapshot ${parent.snapshot}, which ${context.name} was forked from, is deleted. Copy the folder with "torpor vm cp".`,
  );
  const name = `base-${randomBytes(8).toString('hex')}`;
  const { wait, signal, traceparent } = within(context, options);
  const inert = {
    snapshot: parent.snapshot,
    filesOnly: true,
    network: 'none' as const,
    deleteAfter: BASE_LIFE,
  };
  try {
    const created = await client
      .create(name, { ...inert, wait, signal, traceparent })
      .catch((error: unknown) => {
        throw hasCode(error, 'not_found') ? gone : error;
      });
    if (created.parent?.digest !== parent.digest) throw gone;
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
    await client.delete(name, { wait: '1m' }).catch(() => undefined);
  }
}

export async function describe(
  pairs: [path: string, before: Version | undefined, after: Version | undefined][],
): Promise<Change[]> {
  const changes: Change[] = [];
  let characters = 0;
  for (const [name, before, after] of pairs) {
    const [path, type] = [readable(name), (after ?? before)?.type];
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
  const settings = { context: 3, headerOptions: FILE_HEADERS_ONLY, maxEditLength: MOST_EDITS };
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
