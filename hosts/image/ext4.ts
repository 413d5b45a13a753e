// Returns the command lines that make an ext4 disk from a folder, without mounting anything.

/**
 * A script that runs its arguments with a disk size appended. The size is enough for the blocks of the folder $0, and
 * for its files at the one inode per 16 KiB that mke2fs gives. It adds a quarter, and 513 MiB, as mke2fs has other
 * defaults for a disk below 512 MiB. Unused space is not stored.
 */
const WITH_FITTING_SIZE = `
mib=$(du --summarize --block-size=1M "$0" | cut -f 1)
inodes=$(du --summarize --inodes "$0" | cut -f 1)
exec "$@" "$(( (mib > inodes / 64 ? mib : inodes / 64) * 5 / 4 + 513 ))M"`;

/** A root disk is never written, so it has no journal, and its size follows from the folder. */
export function rootExt4Command(tree: string, disk: string): string[] {
  return ['sh', '-ec', WITH_FITTING_SIZE, tree, ...ext4Command(tree, disk, { journal: false })];
}

/** The caller appends the disk's size, such as `64M`. */
export function ext4Command(tree: string, disk: string, { journal }: { journal: boolean }): string[] {
  return [
    ['mke2fs', '-q', '-t', 'ext4', '-b', '4096', '-m', '0'],
    ['-O', journal ? 'has_journal' : '^has_journal'],
    // The inode tables and the journal are zeroed now. Left to the guest, every clone would do that and store it.
    ['-E', 'lazy_itable_init=0,lazy_journal_init=0,root_owner=0:0'],
    ['-d', tree, disk],
  ].flat();
}
