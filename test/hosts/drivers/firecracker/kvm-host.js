// A machine with a working /dev/kvm, inside QEMU's emulation. It shows whether things are right, never how fast.
// It has no network card.
import { chmod, copyFile, cp, mkdir, readdir, readFile, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { execa } from 'execa';
import { QEMU } from '#dist/hosts/drivers/qemu/cpu.js';
import { createSparse } from '#dist/hosts/snapshots/extents/files.js';
import { cached, digestOf } from '#dist/hosts/image/cache.js';
import { SUITE } from '#dist/hosts/image/debian.js';
import { ensureImage, imageRecipe, measureTscKhz } from '#dist/hosts/image/image.js';
import { unpackModules } from '#dist/hosts/image/kernel.js';
import { run } from '#dist/hosts/programs/run.js';
import { makeFolder, removeFolder } from '../../../support/folders.js';

/** Folders in it: one with the cache and without reflinks, and one with them. */
export const [EXT4, XFS] = ['/torpor/ext4', '/torpor/xfs'];

const MODULES = [
  ...[
    'crc32c_generic',
    'virtio_pci',
    'virtio_blk',
    '9pnet_virtio',
    '9p',
    'overlay',
    'ext4',
    'xfs',
    'kvm_amd',
  ],
  ...['tun', 'veth', 'nft_chain_nat', 'nft_masq', 'nft_ct', 'nft_reject_ipv4'],
  ...['nft_limit', 'nft_connlimit', 'nft_redir', 'nft_nat'],
];
const DISK_BYTES = 32 * 2 ** 30;

/** Runs a shell script as root in it, and gives the exit code. */
export async function runInKvmHost(script, signal) {
  const progress = (text) => console.error(`${text}...`);
  const [system, disk] = [await ensureSystem(progress), await ensureDisk(progress, signal)];
  const folder = await makeFolder();
  try {
    const tree = join(folder, 'tree');
    await cp(join(system, 'tree'), tree, { recursive: true });
    await copyFile(new URL('./init.sh', import.meta.url), join(tree, 'init'));
    await chmod(join(tree, 'init'), 0o755);
    await writeFile(
      join(tree, 'job'),
      `export TORPOR_CACHE=${EXT4}/cache TMPDIR=${EXT4}/tmp HOME=/run\n${script}`,
    );
    const input = (await readdir(tree, { recursive: true })).sort().join('\n');
    await run('cpio', ['--create', '--quiet', '--format=newc', '-O', '../initramfs'], { cwd: tree, input });
    await createSparse(join(folder, 'xfs'), DISK_BYTES);
    await run('mkfs.xfs', ['-q', '-m', 'reflink=1', join(folder, 'xfs')]);

    progress('Starting the emulated KVM host');
    const kernelLine = `console=ttyS0 loglevel=3 panic=-1 no_timer_check clearcpuid=cx16 mitigations=off tsc=reliable tsc_early_khz=${await measureTscKhz()}`;
    const drive = (file) => [
      '-drive',
      `file=${file.replaceAll(',', ',,')},format=raw,if=virtio,cache=unsafe,discard=unmap`,
    ];
    await execa(
      QEMU,
      [
        ...['-M', 'q35', '-accel', 'tcg', '-cpu', 'EPYC,+svm,+npt,check=off', '-smp', '1', '-m', '4096'],
        ...['-nodefaults', '-display', 'none', '-no-reboot', '-serial', 'stdio', '-serial', 'file:exit-code'],
        ...['-kernel', join(system, 'vmlinuz'), '-initrd', 'initramfs', '-append', kernelLine],
        ...['-virtfs', 'local,path=/,mount_tag=outer,security_model=none,readonly=on,multidevs=remap'],
        ...[...drive(join(disk, 'ext4')), ...drive('xfs')],
      ],
      { cwd: folder, stdio: ['ignore', 'inherit', 'inherit'], cancelSignal: signal },
    );
    const code = /^\d+/.exec(await readFile(join(folder, 'exit-code'), 'utf8'))?.[0];
    if (code === undefined) throw new Error('The emulated KVM host ended before its tests did.');
    return Number(code);
  } finally {
    await removeFolder(folder);
  }
}

/** Debian's ordinary kernel, as the guests' has no 9p. */
function ensureSystem(progress) {
  return cached('kvm-host', digestOf(SUITE, MODULES), async (built, scratch) => {
    progress("Fetching the emulated KVM host's kernel (once)");
    const [archive, root] = [join(scratch, 'root.tar'), join(scratch, 'root')];
    await run('mmdebstrap', [
      '--variant=extract',
      '--include=busybox-static,linux-image-amd64',
      SUITE,
      archive,
    ]);
    await mkdir(root);
    await run('tar', ['-xf', archive, '-C', root, './boot', './usr/lib/modules', './usr/bin/busybox']);
    const kernel = (await readdir(join(root, 'boot'))).find((name) => name.startsWith('vmlinuz-'));
    await copyFile(join(root, 'boot', kernel), join(built, 'vmlinuz'));
    await unpackModules(root, MODULES, join(built, 'tree/modules'));
    await cp(join(root, 'usr/bin/busybox'), join(built, 'tree/bin/busybox'));
  });
}

/** It starts with the guest's image in its cache, and keeps the templates that are baked on it. */
async function ensureDisk(progress, signal) {
  const { root, system } = await ensureImage(progress, signal);
  return cached('kvm-host-disk', await imageRecipe(), async (built, scratch) => {
    await mkdir(join(scratch, 'seed/cache'), { recursive: true });
    for (const folder of [dirname(root), dirname(system)])
      await run('cp', ['--archive', '--link', folder, join(scratch, 'seed/cache', basename(folder))]);
    await createSparse(join(built, 'ext4'), DISK_BYTES);
    await run('mke2fs', [
      '-q',
      '-t',
      'ext4',
      '-E',
      'lazy_itable_init=0',
      '-d',
      join(scratch, 'seed'),
      join(built, 'ext4'),
    ]);
  });
}
