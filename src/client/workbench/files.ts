import { posix } from 'node:path';
import { Readable } from 'node:stream';
import pLimit from 'p-limit';
import { z } from 'zod';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { BUSYBOX, FILES } from '../../../schemas/guest/tools.js';
import { assertKnown, REQUEST_OPTIONS } from '../calls/options.js';
import type { VmContext } from '../calls/vm-context.js';
import type { Copied, CopyOptions } from './copy.js';
import { ANY_DEPTH, type Item, listItems, readable } from './listing.js';
import { runTool, type ToolOptions, toolOutput } from './tools.js';

const WHOLE_BYTES = 128 * MIB;
/** A VM runs 32 commands at once, and other clients need some. */
const AT_ONCE = 8;
const TOOL = [...REQUEST_OPTIONS, 'user'] as const;

export interface FileInfo {
  name: string;
  path: string;
  type: Item['type'];
  size: number;
  mode: number;
  modifiedTime: Date;
  symlinkTarget?: string;
}

export type FileData = string | Uint8Array | ArrayBuffer | Blob | AsyncIterable<Uint8Array | string>;

/** A relative path starts from the VM's `cwd`. */
export class Files {
  readonly #context: VmContext;
  readonly #inTurn = pLimit(AT_ONCE);

  constructor(context: VmContext) {
    this.#context = context;
  }

  read(path: string, options?: ToolOptions & { format?: 'text' }): Promise<string>;
  read(path: string, options: ToolOptions & { format: 'bytes' }): Promise<Uint8Array>;
  /** Of any size. It keeps the VM awake until it is read or cancelled. */
  read(path: string, options: ToolOptions & { format: 'stream' }): Promise<ReadableStream<Uint8Array>>;
  async read(
    path: string,
    given: ToolOptions & { format?: string } = {},
  ): Promise<string | Uint8Array | ReadableStream<Uint8Array>> {
    assertKnown('files.read', given, [...TOOL, 'format']);
    const { format = 'text', ...options } = given;
    const output = toolOutput(this.#context, [FILES, 'read', path], options);
    if (parse(z.enum(['text', 'bytes', 'stream']), format, 'format') === 'stream') return started(output);
    const bytes = await this.#inTurn(() => whole(output, path));
    return format === 'text' ? bytes.toString() : bytes;
  }

  /** Makes missing folders. The file is replaced only once all the data has come, and keeps its owner and mode. */
  async write(path: string, data: FileData, options: ToolOptions = {}): Promise<void> {
    assertKnown('files.write', options, TOOL);
    const command = [FILES, 'write', path];
    const given =
      data instanceof ArrayBuffer ? new Uint8Array(data) : data instanceof Blob ? data.stream() : data;
    if (typeof given === 'string' || given instanceof Uint8Array)
      return this.#inTurn(() => runTool(this.#context, command, options, { stdin: [given] }));
    return runTool(this.#context, command, options, { stdin: given as AsyncIterable<Uint8Array | string> });
  }

  /** By path. Links are not followed. */
  async list(path: string, given: ToolOptions & { depth?: number | undefined } = {}): Promise<FileInfo[]> {
    assertKnown('files.list', given, [...TOOL, 'depth']);
    const { depth = 1, ...options } = given;
    const asked = { path, depth: parse(z.int().min(1).max(ANY_DEPTH), depth, 'depth') };
    const items = await this.#inTurn(() => listItems(this.#context, asked, options));
    return items
      .sort((a, b) => (a.path < b.path ? -1 : 1))
      .map((item) => infoOf(item, posix.join(path, readable(item.path))));
  }

  async getInfo(path: string, options: ToolOptions = {}): Promise<FileInfo> {
    assertKnown('files.getInfo', options, TOOL);
    const [item] = await this.#inTurn(() => listItems(this.#context, { path, depth: 0 }, options));
    if (!item) throw new TorporError('machine_failed', `The guest said nothing of ${path}.`);
    return infoOf(item, path);
  }

  async exists(path: string, options: ToolOptions = {}): Promise<boolean> {
    assertKnown('files.exists', options, TOOL);
    try {
      await this.getInfo(path, options);
      return true;
    } catch (error) {
      // Not if it is the VM that is missing.
      if (
        hasCode(error, 'not_found', 'invalid_request') &&
        /directory\. Check the path\.$/.test(String(error))
      )
        return false;
      throw error;
    }
  }

  async makeDir(path: string, options: ToolOptions = {}): Promise<void> {
    assertKnown('files.makeDir', options, TOOL);
    return this.#busybox(['mkdir', '-p', '--', path], options);
  }

  async rename(from: string, to: string, options: ToolOptions = {}): Promise<void> {
    assertKnown('files.rename', options, TOOL);
    return this.#busybox(['mv', '-fT', '--', from, to], options);
  }

  /** A file, or a folder with all in it. One that is not there is no error. */
  async remove(path: string, options: ToolOptions = {}): Promise<void> {
    assertKnown('files.remove', options, TOOL);
    if (path === '' || posix.normalize(path) === '/')
      throw new TorporError('invalid_request', 'Name a file or a folder to remove, other than "/".');
    await this.#busybox(['rm', '-rf', '--', path], options);
  }

  /** Copies a file or a folder of this machine into the VM, as `cp -r` would. */
  async upload(from: string, to: string, options: CopyOptions = {}): Promise<Copied> {
    assertKnown('files.upload', options, [...TOOL, 'onProgress', 'maxBytes']);
    // Only a copy needs tar.
    return (await import('./copy.js')).upload(this.#context, from, to, options);
  }

  /** The other way. Whatever the guest sends, nothing is written outside `to`. */
  async download(from: string, to: string, options: CopyOptions = {}): Promise<Copied> {
    assertKnown('files.download', options, [...TOOL, 'onProgress', 'maxBytes']);
    return (await import('./copy.js')).download(this.#context, from, to, options);
  }

  #busybox(words: string[], options: ToolOptions): Promise<void> {
    return this.#inTurn(() => runTool(this.#context, [BUSYBOX, ...words], options));
  }
}

async function whole(output: AsyncIterable<Buffer>, path: string): Promise<Buffer> {
  const pieces: Buffer[] = [];
  let bytes = 0;
  for await (const piece of output) {
    if ((bytes += piece.length) > WHOLE_BYTES)
      throw new TorporError(
        'too_large',
        `${path} is over ${WHOLE_BYTES / MIB} MiB. Read it with format: "stream".`,
      );
    pieces.push(piece);
  }
  return Buffer.concat(pieces);
}

/** A file that cannot be opened is an error of the call, not of its stream. */
async function started(output: AsyncGenerator<Buffer>): Promise<ReadableStream<Uint8Array>> {
  const first = await output.next();
  const stream = Readable.from(output, { objectMode: false });
  if (!first.done) stream.unshift(first.value);
  return Readable.toWeb(stream, { strategy: { highWaterMark: 1 } }) as ReadableStream<Uint8Array>;
}

function infoOf({ type, size, mode, modifiedNs, target }: Item, path: string): FileInfo {
  const modifiedTime = new Date(Number(modifiedNs) / 1e6);
  return {
    name: posix.basename(path),
    path,
    type,
    size,
    mode,
    modifiedTime,
    ...(target && { symlinkTarget: readable(target) }),
  };
}
