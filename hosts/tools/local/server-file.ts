// `bus.json` in the private server's own folder. It keeps the address and the password from one start to the next.
import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import { hasCode } from '../../../schemas/errors.js';
import { parseStored } from '../../../schemas/parsing/parse.js';
import { busFileIn, readBusFile } from '../../../src/bus/connection/address.js';
import { writeDurably } from '../../snapshots/extents/files.js';

/** Format 2 has format 1's fields. An earlier release refuses it, and so never runs its older server on this folder. */
const ServerFile = z.object({ format: z.literal(2), url: z.string() });

export async function readServerFile(folder: string): Promise<URL | undefined> {
  const file = busFileIn(folder);
  const url = await readBusFile(folder).catch(async (error: unknown) => {
    if (!hasCode(error, 'incompatible')) throw error;
    return parseStored(ServerFile, await readFile(file), `file ${file}`).url;
  });
  return url === undefined ? undefined : new URL(url);
}

export function writeServerFile(folder: string, url: string): Promise<void> {
  return writeDurably(busFileIn(folder), `${JSON.stringify({ format: 2, url })}\n`);
}
