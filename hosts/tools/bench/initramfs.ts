import { copyFile, cp, mkdir, readdir, stat, truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ensureDebian } from '../../image/image.js';
import { run } from '../../programs/run.js';
import { PAGE_BYTES } from '../../snapshots/extents/extents.js';

/** Makes a baseline's initramfs in `folder`, from BusyBox, the kernel's modules and these programs. Returns its path. */
export async function makeInitramfs(
  folder: string,
  programs: Record<string, string | Buffer>,
  signal: AbortSignal,
): Promise<string> {
  const debian = await ensureDebian(() => undefined, signal);
  const tree = join(folder, 'tree');
  await mkdir(tree);
  await cp(join(debian, 'modules'), join(tree, 'modules'), { recursive: true });
  await copyFile(join(debian, 'runtime/torpor/bin/busybox'), join(tree, 'busybox'));
  for (const [name, program] of Object.entries(programs))
    await writeFile(join(tree, name), program, { mode: 0o755 });
  const input = (await readdir(tree, { recursive: true })).sort().join('\n');
  const initramfs = join(folder, 'initramfs');
  await run('cpio', ['--create', '--quiet', '--format=newc', '--owner=0:0', '-O', initramfs], {
    cwd: tree,
    input,
  });
  // Debian 13's QEMU overwrites its own ACPI tables with a file that is not a whole number of pages.
  await truncate(initramfs, Math.ceil((await stat(initramfs)).size / PAGE_BYTES) * PAGE_BYTES);
  return initramfs;
}
