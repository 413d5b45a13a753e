// Finds the programs that are installed on this host.
import { access, constants } from 'node:fs/promises';
import { delimiter, resolve } from 'node:path';

/** Debian keeps mke2fs, nft and nats-server in sbin, which is not on an ordinary user's path. */
export const SEARCH_PATH = [process.env.PATH ?? '/usr/bin:/bin', '/usr/sbin', '/sbin'].join(delimiter);

export async function findProgram(name: string): Promise<string | undefined> {
  for (const folder of SEARCH_PATH.split(delimiter)) {
    const path = name.includes('/') ? resolve(name) : resolve(folder, name);
    if (await isAccessible(path, constants.X_OK)) return path;
  }
  return undefined;
}

export function isAccessible(path: string, mode: number = constants.F_OK): Promise<boolean> {
  return access(path, mode).then(
    () => true,
    () => false,
  );
}
