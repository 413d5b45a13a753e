// Packs local files into a tar stream.
import { createReadStream, type Stats } from 'node:fs';
import { lstat, readdir, readlink } from 'node:fs/promises';
import { join, posix } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { type Header, pack, type Pack } from 'tar-stream';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import { modeForGuest, withSlashes } from '../local-files.js';

export interface Entry {
  /** An entry with no owner belongs to root. */
  header: Partial<Header> & Pick<Header, 'name'>;
  /** The local file that holds the entry's bytes. */
  from?: string | undefined;
}

/** Yields `from` and everything under it, named from the relative path `to`. A link inside a folder stays a link. */
export async function* walk(from: string, to: string, stats: Stats): AsyncGenerator<Entry> {
  const header = { name: to, mode: modeForGuest(stats), mtime: stats.mtime };
  if (stats.isFile()) yield { from, header: { ...header, type: 'file', size: stats.size } };
  else if (stats.isSymbolicLink())
    yield { header: { ...header, type: 'symlink', linkname: withSlashes(await readlink(from)) } };
  else if (stats.isDirectory()) {
    yield { header: { ...header, type: 'directory' } };
    for (const name of (await readdir(from)).sort())
      yield* walk(join(from, name), posix.join(to, name), await lstat(join(from, name)));
  } else throw new TorporError('invalid_request', `${from} is not a file, folder or link. Leave it out.`);
}

export function packFiles(entries: Entry[]): AsyncIterable<Buffer> {
  const archive = pack();
  // The reader gets any error, even one from before it starts. This listener keeps an early error from being uncaught.
  archive.on('error', () => undefined);
  fill(archive, entries).catch((error: unknown) => {
    const message = `A file could not be packed (${messageOf(error)}). Did it change meanwhile?`;
    archive.destroy(new TorporError('invalid_request', message));
  });
  return archive as AsyncIterable<Buffer>;
}

async function fill(archive: Pack, entries: Entry[]): Promise<void> {
  for (const { from, header } of entries) {
    if (from === undefined) archive.entry(header);
    else await pipeline(createReadStream(from), archive.entry(header));
  }
  archive.finalize();
}
