// Files and folders between this machine and a VM. As with `cp -r`, a target that is a folder gets the source
// inside it, and a source that ends with "/." is only its contents.
import { createReadStream } from 'node:fs';
import { mkdir, realpath, stat } from 'node:fs/promises';
import { basename, dirname, join, posix, resolve } from 'node:path';
import { hasCode, messageOf, TorporError } from '../../../schemas/errors.js';
import { LIMITS, MIB } from '../../../schemas/limits.js';
import { archiveCommand, BUSYBOX, describeCommand, FILES } from '../../../schemas/guest/tools.js';
import { modeForGuest, withSlashes } from '../local-files.js';
import { type Entry, packFiles, walk } from '../templates/pack.js';
import type { VmContext } from '../calls/vm-context.js';
import { ANY_DEPTH, listItems } from './listing.js';
import { runTool, type ToolOptions, toolOutput } from './tools.js';
import { placeFile, stepsOf, tooLarge, unpack } from './unpack.js';

const DEFAULT_MOST_BYTES = 64 * 1024 * MIB;
const TAR_BLOCK_BYTES = 512;
const UNPACK = `${BUSYBOX} mkdir -p -- "$0" && exec ${BUSYBOX} tar -x -o -C "$0"`;
/** A device, such as /dev/null, keeps its mode. */
const WRITE = `${FILES} write "$0" && if [ -f "$0" ]; then exec ${BUSYBOX} chmod "$1" -- "$0"; fi`;

export interface Copied {
  /** Where the copy is. */
  path: string;
  files: number;
  bytes: number;
}

export interface CopyOptions extends ToolOptions {
  onProgress?: ((progress: { bytes: number; totalBytes: number }) => void) | undefined;
  /** A download stops beyond this. The default is 64 GiB. */
  maxBytes?: number | undefined;
}

export async function upload(
  context: VmContext,
  from: string,
  to: string,
  options: CopyOptions,
): Promise<Copied> {
  const stats = await stat(from).catch(localFault);
  const isInto =
    !isContents(withSlashes(from)) && (to.endsWith('/') || (await describe(context, to, options))?.isFolder);
  const path = isInto ? posix.join(to, basename(resolve(from))) : to;
  if (!stats.isDirectory()) {
    const file = createReadStream(from, { highWaterMark: LIMITS.livePieceBytes }).on(
      'error',
      () => undefined,
    );
    const command = [BUSYBOX, 'sh', '-c', WRITE, path, modeForGuest(stats).toString(8)];
    await runTool(context, command, options, { stdin: counted(file, stats.size, options) })
      .catch(localFault)
      .finally(() => file.destroy());
    return { path, files: 1, bytes: stats.size };
  }
  const entries: Entry[] = [];
  try {
    for await (const entry of walk(from, '.', stats)) entries.push(entry);
  } catch (error) {
    localFault(error);
  }
  const sizes = entries.map(({ header }) => header.size ?? 0);
  // The first is the folder itself. One that is there keeps its mode.
  const stdin = counted(packFiles(entries.slice(1)), archiveBytes(sizes), options);
  await runTool(context, [BUSYBOX, 'sh', '-c', UNPACK, path], options, { stdin });
  return {
    path,
    files: entries.filter(({ header }) => header.type !== 'directory').length,
    bytes: sum(sizes),
  };
}

export async function download(
  context: VmContext,
  from: string,
  to: string,
  options: CopyOptions,
): Promise<Copied> {
  const source = await describe(context, from, options);
  if (!source) throw new TorporError('not_found', `There is no ${from} in ${context.name}. Check the path.`);
  const isInto =
    !isContents(from) &&
    (withSlashes(to).endsWith('/') || (await stat(to).catch(() => undefined))?.isDirectory());
  const path = isInto ? join(to, ...stepsOf(posix.basename(from))) : to;
  const limited = { ...options, maxBytes: options.maxBytes ?? DEFAULT_MOST_BYTES };
  try {
    await mkdir(source.isFolder ? path : dirname(path), { recursive: true });
    if (!source.isFolder) {
      const data = counted(toolOutput(context, [FILES, 'read', from], options), source.size, limited);
      // A link that the user names is followed. One in a folder may be from an earlier download.
      const target = isInto ? path : await realpath(path).catch(() => path);
      return { path, files: 1, bytes: await placeFile(target, data, source) };
    }
    const items = await listItems(context, { path: from, depth: ANY_DEPTH }, options);
    const totalBytes = archiveBytes(items.map(({ type, size }) => (type === 'file' ? size : 0)));
    const archive = toolOutput(context, archiveCommand(from), options);
    return {
      path,
      ...(await unpack(
        counted(archive, totalBytes, limited),
        isInto ? path : await realpath(path),
        limited.maxBytes,
      )),
    };
  } catch (error) {
    return localFault(error);
  }
}

function isContents(source: string): boolean {
  return /(^|\/)\.{1,2}\/*$/.test(source);
}

/** Past any links. */
async function describe(
  context: VmContext,
  path: string,
  options: ToolOptions,
): Promise<{ isFolder: boolean; mode: number; size: number } | undefined> {
  let said = '';
  await runTool(context, describeCommand(path), options, {
    onStdout: (data) => (said = (said + data.toString()).slice(0, 100)),
  });
  const [, hex, size] = /^([0-9a-f]{1,4}) (\d{1,15})/.exec(said) ?? [];
  const mode = Number.parseInt(hex ?? '', 16);
  return hex === undefined ? undefined : { isFolder: mode >> 12 === 4, mode, size: Number(size) };
}

/** Small pieces are joined, as each costs a round trip to the guest. */
async function* counted(
  source: AsyncIterable<Buffer>,
  totalBytes: number,
  { onProgress, maxBytes = Infinity }: CopyOptions,
): AsyncGenerator<Buffer> {
  let [bytes, held] = [0, Buffer.alloc(0)];
  for await (const data of source) {
    if ((bytes += data.length) > maxBytes) throw tooLarge(maxBytes);
    held = Buffer.concat([held, data]);
    while (held.length >= LIMITS.livePieceBytes) {
      yield held.subarray(0, LIMITS.livePieceBytes);
      held = held.subarray(LIMITS.livePieceBytes);
      onProgress?.({ bytes: Math.min(bytes, totalBytes), totalBytes });
    }
  }
  yield held;
  onProgress?.({ bytes: totalBytes, totalBytes });
}

function archiveBytes(sizes: number[]): number {
  return sum(sizes.map((size) => (Math.ceil(size / TAR_BLOCK_BYTES) + 1) * TAR_BLOCK_BYTES));
}

function sum(numbers: number[]): number {
  return numbers.reduce((total, each) => total + each, 0);
}

function localFault(error: unknown): never {
  if (error instanceof TorporError || !(error instanceof Error && 'syscall' in error)) throw error;
  const isLinkRefused =
    process.platform === 'win32' && error.syscall === 'symlink' && hasCode(error, 'EPERM');
  const usual = hasCode(error, 'ENOSPC') ? 'Free some space.' : 'Check the path.';
  const remedy = isLinkRefused ? 'Turn on Developer Mode, which lets Windows make links.' : usual;
  const code = hasCode(error, 'ENOENT') ? 'not_found' : 'invalid_request';
  throw new TorporError(code, `On this machine: ${messageOf(error)}. ${remedy}`, { cause: error });
}
