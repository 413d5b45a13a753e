import { run } from './programs.js';

/** The command that makes a disk of a folder, without mounting anything. */
export function makeExt4(
  tree: string,
  disk: string,
  sizeMib: number,
  { journal }: { journal: boolean },
): string[] {
  return [
    ...[
      'mke2fs',
      '-q',
      '-t',
      'ext4',
      '-b',
      '4096',
      '-m',
      '0',
      '-O',
      journal ? 'has_journal' : '^has_journal',
    ],
    // Left to the guest, this work would be done again in every clone and stored with it.
    ...['-E', 'lazy_itable_init=0,lazy_journal_init=0,root_owner=0:0'],
    ...['-d', tree, disk, `${sizeMib}M`],
  ];
}

/** Enough for the tree's blocks, and for its files at the one inode in 16 KiB that mke2fs gives. Unused room is not stored. */
export async function rootSizeMib(tree: string, prefix: string[] = []): Promise<number> {
  const measure = async (flag: string): Promise<number> =>
    Number.parseInt(await run('env', [...prefix, 'du', '--summarize', flag, tree]));
  return Math.ceil(1.25 * Math.max(await measure('--block-size=1M'), (await measure('--inodes')) / 64)) + 512;
}
