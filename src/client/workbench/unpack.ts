// Unpacks a tar file from a guest, which may be hostile. No link is ever followed, so nothing lands outside the
// folder. Owners, devices and set-id bits are dropped.
import { randomBytes } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import { lstat, mkdir, rename, rm, stat, symlink, utimes } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { extract, type Header } from 'tar-stream';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { quote } from '../../../schemas/parsing/parse.js';
import { isLocalName, modeFromGuest } from '../local-files.js';

type Facts = { mode: number; mtime?: Date };

export async function unpack(
  archive: AsyncIterable<Buffer>,
  folder: string,
  maxBytes = Infinity,
): Promise<{ files: number; bytes: number }> {
  await assertFolder(folder, '.');
  const entries = extract();
  const copied = { files: 0, bytes: 0 };
  const written = new Set<string>();
  const spellings = new Map<string, string>();
  const place = async (header: Header, data: AsyncIterable<Buffer>): Promise<void> => {
    const steps = stepsOf(header.name);
    const path = join(folder, ...steps);
    const folders = header.type === 'directory' ? steps : steps.slice(0, -1);
    for (let depth = 1; depth <= folders.length; depth++)
      await makeFolder(join(folder, ...steps.slice(0, depth)), header, depth === steps.length);
    if (!['file', 'symlink', 'link'].includes(header.type)) return;
    if (steps.length === 0) throw refusal(header.name, 'has no name');
    await assertNoTwin(path, spellings);
    copied.files++;
    // The library's type leaves out that an empty one is null.
    const linkname = (header.linkname as string | null) ?? '';
    if (header.type === 'symlink') {
      written.delete(path);
      return replace(path, (partial) => symlink(linkname, partial));
    }
    const original = header.type === 'link' ? join(folder, ...stepsOf(linkname)) : undefined;
    if (original !== undefined && !(written.has(original) && (await lstat(original)).isFile()))
      throw refusal(header.name, 'is a hard link to a file that it did not bring');
    // A hard link becomes a copy, so a small archive can fill a disk.
    if (original !== undefined && copied.bytes + (await lstat(original)).size > maxBytes)
      throw tooLarge(maxBytes);
    copied.bytes += await placeFile(path, original === undefined ? data : createReadStream(original), header);
    written.add(path);
  };
  const fed = pipeline(Readable.from(archive, { objectMode: false }), entries);
  fed.catch(() => undefined);
  try {
    for await (const entry of entries) {
      await place(entry.header, entry as AsyncIterable<Buffer>);
      entry.resume();
    }
  } catch (error) {
    // The reason why the archive stopped says more than its sudden end.
    const cause = await fed.then(
      () => undefined,
      (reason: unknown) => reason,
    );
    throw cause instanceof TorporError ? cause : error;
  }
  await fed;
  return copied;
}

/** The file appears whole or not at all. Gives its size. */
export async function placeFile(
  path: string,
  data: AsyncIterable<Buffer>,
  { mode, mtime }: Facts,
): Promise<number> {
  const existing = await lstat(path).catch(() => undefined);
  // Such as /dev/null, which must not be replaced.
  if (existing?.isCharacterDevice() || existing?.isFIFO()) {
    const device = createWriteStream(path);
    await pipeline(data, device);
    return device.bytesWritten;
  }
  await replace(path, async (partial) => {
    await pipeline(data, createWriteStream(partial, { flags: 'wx', mode: modeFromGuest(mode) }));
    if (mtime && !Number.isNaN(mtime.getTime())) await utimes(partial, mtime, mtime);
  });
  return (await stat(path)).size;
}

export function tooLarge(maxBytes: number): TorporError {
  return new TorporError('too_large', `The copy is over ${maxBytes} bytes. Copy less, or raise maxBytes.`);
}

async function replace(path: string, make: (partial: string) => Promise<void>): Promise<void> {
  const partial = join(dirname(path), `.torpor-${randomBytes(6).toString('hex')}`);
  try {
    await make(partial);
    await rename(partial, path);
  } finally {
    await rm(partial, { force: true });
  }
}

/** The disks of macOS and Windows ignore case, so "makefile" would replace the "Makefile" of the same copy. */
async function assertNoTwin(path: string, spellings: Map<string, string>): Promise<void> {
  const folded = path.normalize().toLowerCase();
  const earlier = spellings.get(folded) ?? path;
  spellings.set(folded, path);
  if (earlier === path) return;
  const [one, other] = await Promise.all(
    [earlier, path].map((each) => lstat(each, { bigint: true }).catch(() => undefined)),
  );
  if (other === undefined || other.ino !== one?.ino) return;
  throw new TorporError(
    'conflict',
    `The copy was stopped: the guest has ${quote(basename(earlier))} and ${quote(basename(path))}, which this disk takes for the same name. Rename one, or copy them in a tar file.`,
  );
}

async function makeFolder(path: string, { name, mode }: Header, isItsOwn: boolean): Promise<void> {
  try {
    await mkdir(path, isItsOwn ? (mode & 0o777) | 0o700 : 0o777);
  } catch (error) {
    if (!hasCode(error, 'EEXIST')) throw error;
    await assertFolder(path, name);
  }
}

async function assertFolder(path: string, name: string): Promise<void> {
  if (!(await lstat(path)).isDirectory())
    throw refusal(name, `leads through ${path}, which is a link or a file`);
}

export function stepsOf(name: string): string[] {
  const steps = name.split('/').filter((step) => step !== '' && step !== '.');
  if (name.startsWith('/') || steps.includes('..')) throw refusal(name, 'leads out of the folder');
  if (!steps.every(isLocalName))
    throw refusal(name, 'has a name that Windows does not allow. Rename it, or copy it in a tar file');
  return steps;
}

function refusal(name: string, why: string): TorporError {
  return new TorporError(
    'forbidden',
    `The copy was stopped: ${quote(name)} from the guest ${why}. Nothing outside the target was written.`,
  );
}
