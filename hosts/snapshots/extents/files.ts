// File operations that snapshots, drivers and images share: sparse files, fsync, atomic writes and free space.
import { randomUUID } from 'node:crypto';
import { type FileHandle, open, rename, rm, statfs, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';

type FileData = Uint8Array | string;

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

/** The bytes that an ordinary user can still write on the folder's disk. */
export async function freeBytesIn(folder: string): Promise<number> {
  const { bavail, bsize } = await statfs(folder);
  return bavail * bsize;
}

export function remove(path: string): Promise<void> {
  return rm(path, { recursive: true, force: true });
}
