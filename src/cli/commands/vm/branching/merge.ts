import { Command, Option } from 'commander';
import { MergeConflictError } from '../../../../client/index.js';
import { interruption } from '../../../interrupt.js';
import { printJson, printTable } from '../../../output.js';
import { withRequest } from '../../../session.js';
import { type FolderFlags, printChanges, withFolderFlags } from './diff.js';

interface Flags extends FolderFlags {
  conflicts?: 'parent' | 'branch' | 'mark';
  dryRun?: boolean;
}

export const merge = withFolderFlags(new Command('merge'))
  .description("apply a fork's changes in a folder to its parent, whole or not at all")
  .addOption(
    new Option(
      '--conflicts <how>',
      "take that side's file, or write conflict markers (default: change nothing, and exit with 4)",
    ).choices(['parent', 'branch', 'mark']),
  )
  .option('--dry-run', 'only say what would change')
  .action(async (name: string, folder: string, { conflicts: how, exclude, dryRun, ...flags }: Flags) => {
    try {
      const changes = await withRequest(flags, `Merging ${folder}`, (client) =>
        client.vm(name).merge(folder, {
          ...{ exclude, dryRun, signal: interruption() },
          resolve: ({ marked }) =>
            how !== 'mark' ? how : marked === undefined ? undefined : { content: marked },
        }),
      );
      if (flags.json) printJson(changes);
      else printChanges(changes);
    } catch (error) {
      if (error instanceof MergeConflictError && !flags.json)
        printTable(
          undefined,
          error.conflicts.map(({ kind, path }) => [`conflict (${kind})`, path]),
        );
      throw error;
    }
  });
