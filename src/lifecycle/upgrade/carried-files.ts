// Decides which files of one folder an upgrade copies.

export interface FileInfo {
  kind: 'folder' | 'link' | 'socket' | 'other';
  /** As `uid:gid`. */
  owner: string;
  /** Differs once anything about the file has changed. */
  version: string;
}

/** Maps each path to its file, with a folder before its contents. The folder itself is `.`, and its files `./name`. */
export type Listing = Map<string, FileInfo>;

type Listings = Record<'vm' | 'oldTemplate' | 'newTemplate', Listing>;

interface CarriedFiles {
  /** The folders to make first, without their contents. A folder comes before those in it. */
  folders: string[];
  /** The paths to copy with all that is in them. */
  trees: string[];
  /** Each symbolic link that is copied, with its owner. */
  links: Map<string, string>;
}

/** Picks what the VM made or changed, with the folders that lead to it, unless the new template has the path. */
export function carriedFiles({ vm, oldTemplate, newTemplate }: Listings): CarriedFiles {
  // Nothing is written below a file or a link of the new template.
  const reachable = new Set<string>();
  for (const path of vm.keys()) {
    const parent = parentOf(path);
    const isParentAFolder = (newTemplate.get(parent)?.kind ?? 'folder') === 'folder';
    if (path === '.' || (reachable.has(parent) && isParentAFolder)) reachable.add(path);
  }

  // `needed` folders hold a file that is copied. `partial` ones hold a file that is not. Contents come before folders.
  const needed = new Set<string>();
  const partial = new Set<string>();
  const carried: [string, FileInfo][] = [];
  for (const [path, file] of [...vm].reverse()) {
    const isVacant = reachable.has(path) && !newTemplate.has(path);
    const isCarried = isVacant && (needed.has(path) || isMadeOrChanged(file, oldTemplate.get(path)));
    if (isCarried) {
      carried.push([path, file]);
      needed.add(parentOf(path));
    }
    if (!isCarried || partial.has(path)) partial.add(parentOf(path));
  }
  carried.reverse();

  const paths = carried.map(([path]) => path);
  const whole = new Set(paths.filter((path) => !partial.has(path)));
  const links = carried.filter(([, { kind }]) => kind === 'link');
  return {
    folders: paths.filter((path) => partial.has(path)),
    trees: [...whole].filter((path) => !whole.has(parentOf(path))),
    links: new Map(links.map(([path, { owner }]) => [path, owner])),
  };
}

/** A folder's times change with its contents, so only a new folder counts. A socket is nothing without its process. */
function isMadeOrChanged(file: FileInfo, before: FileInfo | undefined): boolean {
  if (file.kind === 'socket') return false;
  return file.kind === 'folder' ? before?.kind !== 'folder' : before?.version !== file.version;
}

function parentOf(path: string): string {
  return path.slice(0, Math.max(0, path.lastIndexOf('/')));
}
