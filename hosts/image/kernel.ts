import { mkdir, readdir, readFile, rename, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { TorporError } from '../../schemas/errors.js';
import { run } from '../programs/run.js';

/** The kernel modules for the devices of both drivers, so that one image boots on either. */
export const MODULES = [
  'virtio_mmio',
  'virtio_blk',
  'virtio_net',
  'virtio_mem',
  'vmw_vsock_virtio_transport',
  'overlay',
  'tcp_diag',
];

/** Takes `vmlinux` and `modules/` out of Debian's package into `folder`. */
export async function unpackKernel(deb: string, folder: string, scratch: string): Promise<void> {
  const tree = join(scratch, 'kernel');
  await run('dpkg-deb', ['--extract', deb, tree]);
  const image = (await readdir(join(tree, 'boot'))).find((name) => name.startsWith('vmlinuz-'));
  if (image === undefined) throw missingFromPackage('vmlinuz');

  const packed = join(scratch, 'vmlinux.zst');
  await writeFile(packed, payloadOf(await readFile(join(tree, 'boot', image))));
  await run('zstd', ['--decompress', '--quiet', packed, '-o', join(folder, 'vmlinux')]);
  await unpackModules(tree, MODULES, join(folder, 'modules'));
}

/** Unpacks these modules and those that they depend on. The files are numbered in the order of loading. */
export async function unpackModules(tree: string, names: string[], folder: string): Promise<void> {
  const nameOf = (path: string): string =>
    basename(path)
      .replace(/\.ko\b.*/, '')
      .replaceAll('-', '_');
  const files = await readdir(tree, { recursive: true });
  const packed = new Map(files.filter((path) => path.endsWith('.ko.xz')).map((path) => [nameOf(path), path]));
  const builtInList = files.find((path) => basename(path) === 'modules.builtin');
  if (builtInList === undefined) throw missingFromPackage('modules.builtin');
  const done = new Set((await readFile(join(tree, builtInList), 'utf8')).split('\n').map(nameOf));
  let count = 0;

  const unpack = async (name: string): Promise<void> => {
    if (done.has(name)) return;
    done.add(name);
    const source = packed.get(name);
    const file = join(folder, name);
    if (source === undefined) throw missingFromPackage(name);
    await run('xz', ['--decompress', '--stdout', join(tree, source)], {
      stdout: { file },
      buffer: { stdout: false },
    });
    const dependencies = /\0depends=([^\0]+)/.exec(await readFile(file, 'latin1'))?.[1]?.split(',') ?? [];
    for (const dependency of dependencies) await unpack(nameOf(dependency));
    await rename(file, join(folder, `${String(count++).padStart(2, '0')}-${name}.ko`));
  };
  await mkdir(folder, { recursive: true });
  for (const name of names) await unpack(name);
}

function missingFromPackage(name: string): TorporError {
  return new TorporError('internal', `Debian's kernel package has no ${name}.`);
}

/** Returns the compressed ELF inside a bzImage. Booting the ELF itself skips seconds of emulated unpacking. */
function payloadOf(bzImage: Buffer): Buffer {
  // In the x86 boot header, 0x1f1 is setup_sects, 0x248 is payload_offset and 0x24c is payload_length.
  const setupBytes = (bzImage.readUInt8(0x1f1) + 1) * 512;
  const start = setupBytes + bzImage.readUInt32LE(0x248);
  const sizeTrailerBytes = 4;
  return bzImage.subarray(start, start + bzImage.readUInt32LE(0x24c) - sizeTrailerBytes);
}
