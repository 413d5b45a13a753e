// Reads a template's file, and packs the files that it names.
import { createReadStream, type Stats } from 'node:fs';
import { lstat, readdir, readFile, readlink, stat } from 'node:fs/promises';
import { basename, dirname, join, posix, resolve } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { pack, type Pack } from 'tar-stream';
import { messageOf, TorporError } from '../../schemas/errors.js';
import { BUILD_LIMITS, TemplateFile } from '../../schemas/template.js';
import { parseYaml } from '../../schemas/yaml.js';

const DEFAULT_FILE = 'torpor.yaml';

export interface Entry {
  from: string;
  to: string;
  stats: Stats;
}

/** `path` is the file, or the folder that has it. Its own paths are relative to `folder`. */
export async function readTemplateFile(path: string): Promise<{ template: TemplateFile; folder: string }> {
  const file = (await stat(path).catch(() => undefined))?.isDirectory() ? join(path, DEFAULT_FILE) : path;
  const bytes = await readFile(file).catch(unreadable("The template's file"));
  return { template: parseYaml(TemplateFile, bytes, file), folder: dirname(resolve(file)) };
}

/** A link that is named is followed. One inside a folder is copied as a link. */
export async function listFiles(files: Record<string, string>, folder: string): Promise<Entry[]> {
  const entries: Entry[] = [];
  let bytes = 0;
  const add = async (from: string, to: string, stats: Stats, isNamed: boolean): Promise<void> => {
    bytes += stats.size + 1024;
    if (bytes > BUILD_LIMITS.filesBytes)
      throw new TorporError(
        'too_large',
        `The files are over the limit of ${BUILD_LIMITS.filesBytes} bytes. Fetch large things in the setup script.`,
      );
    if (!stats.isFile() && !stats.isDirectory() && !stats.isSymbolicLink())
      throw new TorporError(
        'invalid_request',
        `${from} is not a file, folder or link. Leave it out of "files".`,
      );
    // The folder that things are copied into keeps its mode, and stays a link if it is one.
    if (!isNamed || !stats.isDirectory()) entries.push({ from, to, stats });
    if (!stats.isDirectory()) return;
    for (const name of (await readdir(from)).sort())
      await add(join(from, name), posix.join(to, name), await lstat(join(from, name)), false);
  };
  for (const [source, target] of Object.entries(files)) {
    const from = resolve(folder, source);
    const stats = await stat(from).catch(unreadable('An entry of "files"'));
    const to = target.endsWith('/') && !stats.isDirectory() ? target + basename(from) : target;
    await add(from, posix.normalize(to), stats, true).catch(unreadable('An entry of "files"'));
  }
  return entries;
}

/** As a tar file, in which all belongs to root. */
export function packFiles(entries: Entry[]): AsyncIterable<Buffer> {
  const archive = pack();
  fill(archive, entries).catch((error: unknown) => {
    archive.destroy(
      new TorporError(
        'invalid_request',
        `A file could not be packed (${messageOf(error)}). Did it change meanwhile?`,
      ),
    );
  });
  return archive as AsyncIterable<Buffer>;
}

export async function openArchive(path: string): Promise<AsyncIterable<Buffer>> {
  const stats = await stat(path).catch(unreadable('The base\'s "archive"'));
  if (!stats.isFile() || stats.size === 0 || stats.size > BUILD_LIMITS.archiveBytes)
    throw new TorporError(
      'invalid_request',
      `${path} must be a tar file of at most ${BUILD_LIMITS.archiveBytes} bytes.`,
    );
  return createReadStream(path);
}

async function fill(archive: Pack, entries: Entry[]): Promise<void> {
  for (const { from, to, stats } of entries) {
    const header = { name: to.slice(1), mode: stats.mode & 0o777, mtime: stats.mtime };
    if (stats.isFile())
      await pipeline(createReadStream(from), archive.entry({ ...header, size: stats.size }));
    else if (stats.isDirectory()) archive.entry({ ...header, type: 'directory' });
    else archive.entry({ ...header, type: 'symlink', linkname: await readlink(from) });
  }
  archive.finalize();
}

function unreadable(what: string): (error: unknown) => never {
  return (error) => {
    if (error instanceof TorporError) throw error;
    throw new TorporError('invalid_request', `${what} cannot be read (${messageOf(error)}). Check the path.`);
  };
}
