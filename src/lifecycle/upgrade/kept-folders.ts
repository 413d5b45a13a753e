// The folders from which an upgrade copies the files that the VM made.
import type { Configured } from '../../../schemas/records/provenance.js';
import type { Options } from '../../../schemas/values/options.js';

const ROOT_HOME = '/root';
const MOST_FORMER_FOLDERS = 16;
/** The kernel's limit. No folder has a longer path. */
const PATH_CHARACTERS = 4096;

export function keptFolders({ options, formerFolders = [] }: Configured): string[] {
  return [...new Set([...foldersOf(options), ...formerFolders])];
}

export function formerFoldersAfter(before: Configured, options: Options): string[] | undefined {
  const current = foldersOf(options);
  const former = keptFolders(before).filter((folder) => !current.includes(folder));
  return former.length > 0 ? former.slice(0, MOST_FORMER_FOLDERS) : undefined;
}

function foldersOf({ cwd = ROOT_HOME, env: { HOME = ROOT_HOME } }: Options): string[] {
  return [ROOT_HOME, HOME, cwd].filter((folder) => folder.startsWith('/') && folder.length < PATH_CHARACTERS);
}
