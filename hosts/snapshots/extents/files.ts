// File operations that snapshots, drivers and images share: sparse files, fsync, atomic writes, stamps and free space.
import { randomUUID } from 'node:crypto';
import { statSync } from 'node:fs';
import { type FileHandle, lutimes, open, rename, rm, stat, statfs, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';

type FileData = Uint8Array | string;

/** The modification time of a stamped file. Any write replaces it, however coarse the file system's clock is. */
const STAMP = new Date('2001-01-01T00:00:00Z');

/** Makes an empty sparse file. */
export function createSparse(file: string, bytes: number): Promise<void> {
  return withHandle(file, 'w', (handle) => handle.truncate(bytes));
}

/** Calls fsync on a file or folder. Syncing a folder makes a rename in it durable. */
export function sync(path: string): Promise<void> {
  return withHandle(path, 'r', (handle) => handle.sync());
}

export async function withHandle(
  path: string,
  flags: string,
  use: (handle: FileHandle) => Promise<void>,
): Promise<void> {
  const handle = await open(path, flags, 0o600);
  await use(handle).finally(() => handle.close());
}

/** A reader finds the file complete or unchanged. Garbage collection removes a crash's ".partial" files. */
export async function writeAtomically(file: string, data: FileData, { flush = false } = {}): Promise<void> {
  const partial = `${file}.${randomUUID()}.partial`;
  try {
    await writeFile(partial, data, { flag: 'wx', mode: 0o600, flush });
    await rename(partial, file);
  } catch (error) {
    await rm(partial, { force: true });
    throw error;
  }
}

/** An atomic write that also survives a power cut. */
export async function writeDurably(file: string, data: FileData): Promise<void> {
  await writeAtomically(file, data, { flush: true });
  await sync(dirname(file));
}

/** Marks a file whose bytes are known, so that `isStamped` can tell whether it has been written since. */
export function stamp(file: string): Promise<void> {
  return lutimes(file, STAMP, STAMP);
}

export function unstamp(file: string): Promise<void> {
  return lutimes(file, new Date(), new Date());
}

/** False too for a file that is missing or out of reach. It blocks, because a wake would wait longer for the thread pool. */
export function isStamped(file: string): boolean {
  try {
    return statSync(file).mtimeMs === STAMP.getTime();
  } catch {
    return false;
  }
}

export async function inodeOf(file: string): Promise<bigint> {
  return (await stat(file, { bigint: true })).ino;
}

/** The bytes that an ordinary user can still write on the folder's disk. */
export async function freeBytesIn(folder: string): Promise<number> {
  const { bavail, bsize } = await statfs(folder);
  return bavail * bsize;
}

export function remove(path: string): Promise<void> {
  return rm(path, { recursive: true, force: true });
}
