// One side of a diff or a merge: a folder's listing in one VM, and copies of its changed files in the spool, a local temporary folder.
import { createHash, type Hash, randomBytes } from 'node:crypto';
import { type FileHandle, mkdtemp, open, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { hasCode, messageOf, TorporError } from '../../../../schemas/errors.js';
import { MIB } from '../../../../schemas/limits.js';
import { FILES } from '../../../../schemas/guest/tools.js';
import type { VmContext } from '../../calls/vm-context.js';
import { ANY_DEPTH, type Item, listItems } from '../../workbench/listing.js';
import { type ToolOptions, toolOutput } from '../../workbench/tools.js';

const FETCHED_BYTES = 4096 * MIB;
const SIZE_DIGITS = 16;
const TEXT_BYTES = MIB;

export interface Version extends Item {
  /** The local copy of a file, once it has been fetched. */
  content?: { file: string; digest: string };
}

export type Versions = Map<string, Version>;

export interface FolderOptions extends Omit<ToolOptions, 'user'> {
  /** Patterns such as `node_modules`, `*.log` or `build/cache`. `.git` is always left out. */
  exclude?: string[] | undefined;
}

/** What all the steps of one diff or merge share. */
export interface FolderJob {
  folder: string;
  spool: string;
  options: FolderOptions;
}

export class Side {
  readonly versions: Versions = new Map();
  exists = true;

  constructor(
    private readonly context: VmContext,
    private readonly job: FolderJob,
  ) {}

  /** Lists the folder, without its sockets and devices. */
  async list(): Promise<this> {
    const { folder, options } = this.job;
    const patterns = (options.exclude ?? []).map((pattern) => pattern.replace(/^\.\/|\/+$/g, ''));
    const query = { path: folder, depth: ANY_DEPTH, exclude: ['.git', ...patterns] };
    try {
      for (const item of await listItems(this.context, query, options))
        if (item.type !== 'other') this.versions.set(item.path, item);
    } catch (error) {
      // Only the folder's own absence counts. Taking another missing file for the folder would make a merge delete everything.
      const missing = `In ${this.context.name}: ${folder}: No such file`;
      if (!hasCode(error, 'not_found') || !messageOf(error).startsWith(missing)) throw error;
      this.exists = false;
    }
    return this;
  }

  /** Copies files into the spool. The guest sends each as its size in 16 hexadecimal digits, and then its bytes. */
  async fetch(paths: string[]): Promise<void> {
    const { folder, spool, options } = this.job;
    const wanted = paths
      .map((path) => this.versions.get(path))
      .filter((each): each is Version => each?.type === 'file' && !each.content);
    if (wanted.length === 0) return;
    if (wanted.reduce((bytes, { size }) => bytes + size, 0) > FETCHED_BYTES)
      throw new TorporError(
        'too_large',
        `The changed files are over ${FETCHED_BYTES / MIB} MiB. Leave some out with "exclude".`,
      );
    const names = [Buffer.from(wanted.map(({ path }) => `${path}\0`).join(''), 'latin1')];
    const output = toolOutput(this.context, [FILES, 'pack', folder], options, names);
    const changing = new TorporError(
      'conflict',
      `A file of ${this.context.name} is being written. Let its work end, or leave the file out with "exclude".`,
    );
    let held: Buffer = Buffer.alloc(0);
    const take = async (maxBytes: number): Promise<Buffer> => {
      while (held.length === 0) {
        const next = await output.next();
        if (next.done) throw changing;
        held = next.value;
      }
      const piece = held.subarray(0, maxBytes);
      held = held.subarray(maxBytes);
      return piece;
    };
    const copy = async (bytes: number, into: FileHandle, hash: Hash): Promise<void> => {
      for (let left = bytes, piece; left > 0; left -= piece.length) {
        hash.update((piece = await take(left)));
        await into.writeFile(piece);
      }
    };
    try {
      for (const version of wanted) {
        let digits = '';
        while (digits.length < SIZE_DIGITS)
          digits += (await take(SIZE_DIGITS - digits.length)).toString('latin1');
        if (Number.parseInt(digits, 16) !== version.size) throw changing;
        const file = spoolFile(spool);
        const hash = createHash('sha256');
        const handle = await open(file, 'wx');
        await copy(version.size, handle, hash).finally(() => handle.close());
        version.content = { file, digest: hash.digest('hex') };
      }
      await output.next();
    } finally {
      await output.return(undefined);
    }
  }
}

export function spoolFile(spool: string): string {
  return join(spool, randomBytes(12).toString('hex'));
}

export async function withSpool<T>(use: (spool: string) => Promise<T>): Promise<T> {
  const spool = await mkdtemp(join(tmpdir(), 'torpor-merge-'));
  try {
    return await use(spool);
  } finally {
    await rm(spool, { recursive: true, force: true });
  }
}

/** A fork starts with its snapshot's disk, so a file with the same change time has not been touched. */
export function isUntouched(base: Version | undefined, later: Version | undefined): boolean {
  if (base?.type !== 'file' || later?.type !== 'file') return isSame(base, later);
  const fields = ['changedNs', 'modifiedNs', 'size', 'mode'] as const;
  return fields.every((field) => base[field] === later[field]);
}

/** Compares by content, so files must have been fetched. */
export function isSame(one: Version | undefined, other: Version | undefined): boolean {
  if (!one || !other) return one === other;
  if (one.type !== other.type || one.mode !== other.mode || one.target !== other.target) return false;
  return one.type !== 'file' || (one.content !== undefined && one.content.digest === other.content?.digest);
}

export function touchedPaths(base: Versions, later: Versions): string[] {
  const paths = new Set([...base.keys(), ...later.keys()]);
  return [...paths].filter((path) => !isUntouched(base.get(path), later.get(path))).sort();
}

/** Reads a fetched text file. Returns undefined if it is binary, large or not a file. */
export async function textOf(version: Version | undefined): Promise<Buffer | undefined> {
  if (!version?.content || version.size > TEXT_BYTES) return undefined;
  const bytes = await readFile(version.content.file);
  return bytes.includes(0) ? undefined : bytes;
}
