// Reads a template's file, and lists the files that it names.
import { createReadStream, type Stats } from 'node:fs';
import { stat } from 'node:fs/promises';
import { basename, dirname, join, posix, resolve } from 'node:path';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import { readSettingsFile } from '../../../schemas/config/settings-file.js';
import { BUILD_LIMITS, TemplateFile } from '../../../schemas/config/template.js';
import { parseYaml } from '../../../schemas/config/yaml.js';
import { type Entry, walk } from './pack.js';

const DEFAULT_FILE = 'torpor.yaml';

/** `path` is the file, or the folder that holds it. Paths in the file are relative to the returned `folder`. */
export async function readTemplateFile(path: string): Promise<{ template: TemplateFile; folder: string }> {
  const file = (await stat(path).catch(() => undefined))?.isDirectory() ? join(path, DEFAULT_FILE) : path;
  const bytes = await readSettingsFile(file, unreadable("The template's file"));
  return { template: parseYaml(TemplateFile, bytes, file), folder: dirname(resolve(file)) };
}

/** A link that `files` names is followed. A link inside a folder is copied as a link. */
export async function listFiles(files: Record<string, string>, folder: string): Promise<Entry[]> {
  const entries: Entry[] = [];
  let bytes = 0;
  const add = async (from: string, to: string, stats: Stats): Promise<void> => {
    for await (const entry of walk(from, to, stats)) {
      // 1024 allows for the entry's tar header and its padding, which take up to 512 bytes each.
      bytes += (entry.header.size ?? 0) + 1024;
      if (bytes > BUILD_LIMITS.filesBytes)
        throw new TorporError(
          'too_large',
          `The files are over the limit of ${BUILD_LIMITS.filesBytes} bytes. Fetch large things in the setup script.`,
        );
      // The folder that things are copied into keeps its mode, and stays a link if it is one.
      if (entry.header.name !== to || !stats.isDirectory()) entries.push(entry);
    }
  };
  for (const [source, target] of Object.entries(files)) {
    const from = resolve(folder, source);
    const stats = await stat(from).catch(unreadable('An entry of "files"'));
    const to = target.endsWith('/') && !stats.isDirectory() ? target + basename(from) : target;
    await add(from, posix.normalize(to).slice(1), stats).catch(unreadable('An entry of "files"'));
  }
  return entries;
}

export async function openArchive(path: string): Promise<AsyncIterable<Buffer>> {
  const stats = await stat(path).catch(unreadable('The base\'s "archive"'));
  const { archiveBytes } = BUILD_LIMITS;
  if (stats.isFile() && stats.size > 0 && stats.size <= archiveBytes) return createReadStream(path);
  throw new TorporError('invalid_request', `${path} must be a tar file of at most ${archiveBytes} bytes.`);
}

function unreadable(what: string): (error: unknown) => never {
  return (error) => {
    if (error instanceof TorporError) throw error;
    throw new TorporError('invalid_request', `${what} cannot be read (${messageOf(error)}). Check the path.`);
  };
}
