// A restored guest's memory is a private mapping of its template's file. The pages that it has written are
// the mapping's anonymous ones, and the kernel can list them.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { copy, runTask, shifted } from '../../extents/bulk.js';
import { byWindow, type Extent, type Layer, union } from '../../extents/extents.js';
import { remove } from '../../extents/files.js';
import type { VmmProcess } from '../vmm-process.js';
import { FILE } from './arguments.js';
import type { Qmp } from './qmp.js';

/** On `microvm`, memory beyond 3 GiB appears to the guest at 4 GiB. */
const LOW_MEMORY_BYTES = 3072 * MIB;
const GAP_BYTES = 1024 * MIB;
const DUMP_WINDOW_BYTES = 8 * MIB;

export async function loadPages(vmm: VmmProcess, saved: Layer): Promise<void> {
  await copy(
    saved.file,
    `/proc/${vmm.process.pid}/mem`,
    shifted(saved.extents, 0, await mappingAddress(vmm)),
  );
}

/** Copies into `file` each page that differs from the template. The machine must be paused. */
export async function savePages(vmm: VmmProcess, qmp: Qmp, bytes: number, file: string): Promise<Extent[]> {
  const address = await mappingAddress(vmm);
  const written = await runTask('privatePages', { pid: vmm.process.pid, address, bytes });
  const base = join(vmm.folder, FILE.memory);
  if (vmm.process.isChild) return copy(`/proc/${vmm.process.pid}/mem`, file, shifted(written, address), base);

  const dump = join(vmm.folder, 'memory.dump');
  const saved: Extent[][] = [];
  try {
    for (const window of byWindow(written, DUMP_WINDOW_BYTES)) {
      const start = Math.min(...window.map(([offset]) => offset));
      const size = Math.max(...window.map(([offset, length]) => offset + length)) - start;
      await qmp.execute('pmemsave', {
        val: start < LOW_MEMORY_BYTES ? start : start + GAP_BYTES,
        size,
        filename: dump,
      });
      saved.push(await copy(dump, file, shifted(window, -start), base));
    }
  } finally {
    await remove(dump);
  }
  return union(...saved);
}

async function mappingAddress(vmm: VmmProcess): Promise<number> {
  const maps = await readFile(`/proc/${vmm.process.pid}/maps`, 'latin1');
  const line = maps.split('\n').find((entry) => entry.includes(`/${FILE.memory}`));
  if (line === undefined) throw new TorporError('machine_failed', "QEMU has not mapped the guest's memory.");
  return Number.parseInt(line, 16);
}
