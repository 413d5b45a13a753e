import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { basename, dirname } from 'node:path';
import { hasCode } from '../../schemas/errors.js';

/** Connects to a Unix socket, however long its path is. Returns undefined if nothing listens there yet. */
export async function tryConnect(path: string): Promise<Socket | undefined> {
  let folderFd: number | undefined;
  try {
    // A socket's path is limited to 107 bytes. Going through a descriptor makes it short wherever the folder is.
    folderFd = openSync(dirname(path), 'r');
    // An error closes the socket, and its users watch for that. Without a listener, it would crash the process.
    const socket = connect(`/proc/self/fd/${folderFd}/${basename(path)}`).on('error', () => undefined);
    await once(socket, 'connect');
    return socket;
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ECONNREFUSED', 'EAGAIN')) return undefined;
    throw error;
  } finally {
    if (folderFd !== undefined) closeSync(folderFd);
  }
}
