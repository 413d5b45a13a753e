// A machine's folder says which protocol its guest speaks, so that an adoption needs neither the cache nor the store.
import { writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { hasCode } from '../../../schemas/errors.js';

const FILE = 'protocol';
const Protocol = z.coerce.number().pipe(z.int().min(1));

/** The file is not synced, because the machine does not survive a power cut either. */
export function writeProtocol(folder: string, protocol: number): void {
  writeFileSync(join(folder, FILE), String(protocol));
}

/** The workers that knew only protocol 1 wrote no such file. */
export async function readProtocol(folder: string): Promise<number> {
  try {
    return Protocol.parse(await readFile(join(folder, FILE), 'utf8'));
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return 1;
    throw error;
  }
}
