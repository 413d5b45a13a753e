// What a guest says is in a folder. It is not trusted.
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { FILES } from '../../../schemas/guest/tools.js';
import type { VmContext } from '../calls/vm-context.js';
import { type ToolOptions, toolOutput } from './tools.js';

export const ANY_DEPTH = 1000;
const LISTING_BYTES = 64 * MIB;
const TYPES = new Map<number, Item['type']>([
  [8, 'file'],
  [4, 'dir'],
  [10, 'symlink'],
]);

const Count = z.coerce.number().int().min(0);
const Nanoseconds = z.string().regex(/^-?\d{1,21}$/);
const Facts = z.tuple([Count, Count, Nanoseconds, Nanoseconds, Count, Count]);

/** Names are Latin-1, a character to a byte, so that those that are not UTF-8 stay whole. */
export interface Item {
  path: string;
  type: 'file' | 'dir' | 'symlink' | 'other';
  mode: number;
  size: number;
  modifiedNs: string;
  changedNs: string;
  uid: number;
  gid: number;
  target: string;
}

export function readable(name: string): string {
  return Buffer.from(name, 'latin1').toString();
}

export function folderOf(path: string): string {
  return path.slice(0, Math.max(0, path.lastIndexOf('/')));
}

/** Depth 0 is the path itself. Otherwise each item is relative, and lies in a folder that came before it. */
export async function listItems(
  context: VmContext,
  { path, depth, exclude = [] }: { path: string; depth: number; exclude?: string[] },
  options: ToolOptions,
): Promise<Item[]> {
  let text = '';
  for await (const data of toolOutput(context, [FILES, 'list', String(depth), path, ...exclude], options)) {
    if ((text += data.toString('latin1')).length > LISTING_BYTES)
      throw new TorporError(
        'too_large',
        `The list of ${path} is over ${LISTING_BYTES / MIB} MiB. Name a smaller folder.`,
      );
  }
  return parseListing(text, depth);
}

export function parseListing(text: string, depth: number): Item[] {
  const fields = text.split('\0');
  const items = new Map<string, Item>();
  for (let at = 0; at + 2 < fields.length; at += 3) {
    const [facts = '', path = '', target = ''] = fields.slice(at, at + 3);
    const numbers = Facts.safeParse(facts.split(' ')).data;
    const isInside =
      !/(^|\/)\.{0,2}(\/|$)/.test(path) && (!path.includes('/') || items.get(folderOf(path))?.type === 'dir');
    if (!numbers || items.has(path) || (depth > 0 && !isInside))
      throw new TorporError('machine_failed', 'The guest gave a list of files that cannot be true.');
    const [mode, size, modifiedNs, changedNs, uid, gid] = numbers;
    const type = TYPES.get(mode >> 12) ?? 'other';
    items.set(path, { path, type, mode: mode & 0o7777, size, modifiedNs, changedNs, uid, gid, target });
  }
  return [...items.values()];
}
