import { mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** Writes one of the files that tell the agent about its VM. The rename lets a reader see one whole value. */
export function writeRunFile(folder: string, file: string, value: Buffer): void {
  mkdirSync(dirname(join(folder, file)), { recursive: true });
  writeFileSync(join(folder, '.next'), value);
  renameSync(join(folder, '.next'), join(folder, file));
}
