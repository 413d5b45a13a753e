import assert from 'node:assert/strict';
import { mkdtemp, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { sealFiles } from '#dist/hosts/snapshots/cache/seal.js';
import { download } from '#dist/hosts/snapshots/stores/download.js';

export const DESCRIPTION = {
  platform: { driver: 'qemu', version: '7.2.0', accelerator: 'tcg', devices: 'd', cpu: 'c', cpuFeatures: [] },
  shape: { vcpus: 1, memoryMib: 8, diskMib: 1 },
  guest: { protocol: 1, kernel: 'a'.repeat(64), maxMemoryMib: 8 },
};

/** A snapshot of two chunks: one that all share, and `text` as its memory. */
export async function capture(parent, text, base = null) {
  const folder = await mkdtemp(join(parent, 'capture-'));
  for (const [name, data] of Object.entries({ memory: text, devices: 'state', disk: '' }))
    await writeFile(join(folder, name), data);
  return sealFiles(folder, { ...DESCRIPTION, base }, { devices: 'whole', memory: 'whole', disk: [] });
}

export async function assertDownloads({ digest, folder }, store) {
  const copy = await download(digest, store, await mkdtemp(`${folder}-copy-`));
  assert.deepEqual(await readFile(join(copy.folder, 'memory')), await readFile(join(folder, 'memory')));
}
