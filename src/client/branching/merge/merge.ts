// Applies a fork's changes in a folder to its parent. It stages them in the parent's guest, and then applies all or none.
import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { hasCode } from '../../../../schemas/errors.js';
import { BUSYBOX, FILES } from '../../../../schemas/guest/tools.js';
import type { VmContext } from '../../calls/vm-context.js';
import { type Entry, packFiles } from '../../templates/pack.js';
import { CommandExitError } from '../../workbench/command.js';
import { Commands } from '../../workbench/commands.js';
import { readable } from '../../workbench/listing.js';
import { runTool, toolError } from '../../workbench/tools.js';
import type { Resolver } from './conflict.js';
import { type Change, compare, describeChanges } from './diff.js';
import { parentOf } from '../fork.js';
import { Side, spoolFile, withSpool } from './side.js';
import type { FolderJob, FolderOptions, Version, Versions } from './side.js';
import { type MergeResult, threeWay } from './three-way.js';

const STAGE = `${BUSYBOX} mkdir -p -m 700 -- "$0" && exec ${BUSYBOX} tar -x -C "$0"`;
/** A higher exit code means that the merge was killed, or could not put the old files back (131). The old files then stay staged. */
const MAX_UNDONE_EXIT = 128;
const APPLY = `${BUSYBOX} mkdir -p -- "$1" && ${FILES} apply "$0" "$1"; s=$?; [ $s -gt ${MAX_UNDONE_EXIT} ] || ${BUSYBOX} rm -rf "$0"; exit $s`;
const TAR_TYPES = { file: 'file', dir: 'directory', symlink: 'symlink', other: 'file' } as const;

export interface MergeOptions extends FolderOptions {
  /** Is called for each conflict, before anything is applied. */
  resolve?: Resolver | undefined;
  /** Returns what would change, and changes nothing. */
  dryRun?: boolean | undefined;
}

/** One line of the plan that hosts/guest/init/apply.c carries out. That file defines the actions' letters. */
interface Step {
  action: 'p' | 's' | 't' | 'r' | 'm';
  path: string;
  before?: Version | undefined;
  after?: Version | undefined;
}

export async function merge(context: VmContext, folder: string, options: MergeOptions): Promise<Change[]> {
  const { resolve, dryRun, ...folderOptions } = options;
  const target = { ...context, name: await parentOf(context), watch: undefined };
  return withSpool(async (spool) => {
    const job = { folder, spool, options: folderOptions };
    const { base, branch, paths } = await compare(context, job);
    if (paths.length === 0) return [];
    const parent = await new Side(target, job).list();
    await parent.fetch(paths);
    const sides = { base: base.versions, parent: parent.versions, branch: branch.versions, paths };
    const result = await threeWay(sides, spool, resolve);
    const unfetched = [...result].filter(([, version]) => version && !version.content);
    await branch.fetch(unfetched.map(([path]) => path));
    const changes = await describeChanges([...result.keys()].sort(), parent.versions, result);
    if (!dryRun && result.size > 0) await apply(target, job, stepsFor(result, parent.versions));
    return changes;
  });
}

/** Removals go from the inside out, and then additions from the outside in. */
function stepsFor(result: MergeResult, parent: Versions): Step[] {
  const removals: Step[] = [];
  const additions: Step[] = [];
  for (const path of [...result.keys()].sort()) {
    const before = parent.get(path);
    const after = result.get(path);
    if (before && after && (before.type === 'dir') === (after.type === 'dir')) {
      additions.push({ action: after.type === 'dir' ? 'm' : 's', path, before, after });
      continue;
    }
    if (before) removals.push({ action: before.type === 'dir' ? 'r' : 't', path, before });
    if (after) additions.push({ action: 'p', path, after });
  }
  return [...removals.reverse(), ...additions];
}

/** The plan runs as a background process, so it finishes even if this client dies, or the VM recovers from a snapshot taken midway. */
async function apply(target: VmContext, { folder, spool, options }: FolderJob, steps: Step[]): Promise<void> {
  const id = `merge-${randomBytes(6).toString('hex')}`;
  const stage = `/tmp/.torpor-${id}`;
  const lines = steps.map(
    ({ action, path, before, after }) => `${action} ${before?.changedNs ?? 0} ${after?.mode ?? 0} ${path}\0`,
  );
  const plan = Buffer.from(lines.join(''), 'latin1');
  const planFile = spoolFile(spool);
  await writeFile(planFile, plan);
  const entries: Entry[] = [{ header: { name: 'plan', size: plan.length }, from: planFile }];
  for (const [index, { after }] of steps.entries()) {
    if (!after) continue;
    const { type, mode, uid, gid, size, content } = after;
    const header = { name: String(index), type: TAR_TYPES[type], mode, uid, gid, size: content ? size : 0 };
    const link = type === 'symlink' && { linkname: readable(after.target) };
    entries.push({ header: { ...header, ...link }, from: content?.file });
  }
  const unstage = async (error: unknown): Promise<never> => {
    const remove = [BUSYBOX, 'rm', '-rf', stage];
    await runTool({ ...target, signal: undefined }, remove, { wait: '30s' }).catch(() => undefined);
    throw error;
  };
  const stdin = packFiles(entries);
  await runTool(target, [BUSYBOX, 'sh', '-c', STAGE, stage], options, { stdin }).catch(unstage);
  const applying = await new Commands(target)
    .run([BUSYBOX, 'sh', '-c', APPLY, stage, folder], { background: id, traceparent: options.traceparent })
    .catch((error: unknown) => {
      // After any error but `queue_full` the plan may have started, and so needs its staged files.
      if (hasCode(error, 'queue_full')) return unstage(error);
      throw error;
    });
  await applying.wait().catch((error: unknown) => {
    if (!(error instanceof CommandExitError)) throw error;
    const outcome =
      error.exitCode > MAX_UNDONE_EXIT
        ? `the merge broke off and was not undone, and the files that it replaced are in ${stage}`
        : 'nothing was merged';
    throw toolError(target, `${outcome}: ${error.stderr || `it ended with code ${error.exitCode}`}`);
  });
}
