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
