import { mkdir, readdir, readFile, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { TorporError } from '../../schemas/errors.js';
import { run } from './programs.js';

/** In the order that init loads them. */
export const MODULES = ['virtio_mmio', 'virtio_blk'];

/** Takes `vmlinux` and `modules/` out of Debian's package into `folder`. */
export async function unpackKernel(deb: string, folder: string, scratch: string): Promise<void> {
  const tree = join(scratch, 'kernel');
  await run('dpkg-deb', ['--extract', deb, tree]);
  const files = await readdir(tree, { recursive: true });
  const find = (prefix: string): string => {
    const file = files.find((path) => basename(path).startsWith(prefix));
    if (file === undefined) throw new TorporError('internal', `Debian's kernel package has no ${prefix}.`);
    return join(tree, file);
  };

  const packed = join(scratch, 'vmlinux.zst');
  await writeFile(packed, payloadOf(await readFile(find('vmlinuz-'))));
  await run('zstd', ['--decompress', '--quiet', packed, '-o', join(folder, 'vmlinux')]);

  await mkdir(join(folder, 'modules'));
  for (const [index, name] of MODULES.entries()) {
    const file = join(folder, 'modules', `${String(index).padStart(2, '0')}-${name}.ko`);
    await run('xz', ['--decompress', '--stdout', find(`${name}.ko.xz`)], {
      stdout: { file },
      buffer: { stdout: false },
    });
  }
}

/** The compressed ELF inside a bzImage. Booting the ELF itself skips seconds of emulated unpacking. */
function payloadOf(bzImage: Buffer): Buffer {
  const setupBytes = (bzImage.readUInt8(0x1f1) + 1) * 512;
  const start = setupBytes + bzImage.readUInt32LE(0x248);
  const sizeTrailerBytes = 4;
  return bzImage.subarray(start, start + bzImage.readUInt32LE(0x24c) - sizeTrailerBytes);
}
