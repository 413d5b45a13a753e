// Builds the files that a guest boots from, with gcc, cpio and mke2fs, and keeps them in the cache.
import { existsSync } from 'node:fs';
import { chmod, copyFile, cp, mkdir, readdir, readFile, rename, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { z } from 'zod';
import { cached, cachedFolder, digestOf } from './cache.js';
import { buildDebian, buildDebianRoot, debianRecipe, SUITE } from './debian.js';
import { ext4Command } from './ext4.js';
import { run } from '../programs/run.js';

const INIT_SOURCES = fileURLToPath(new URL('../guest/init', import.meta.url));
const RANDOM_SOURCES = fileURLToPath(new URL('../guest/random', import.meta.url));
/** random.so needs no C library, and is never unloaded, as OpenSSL keeps pointers into it. */
const RANDOM_FLAGS = [
  ['-shared', '-fPIC', '-Os', '-s', '-fvisibility=hidden', '-Wl,-z,nodelete,-z,noexecstack,-z,defs'],
  ['-nostdlib', '-ffreestanding', '-fno-stack-protector'],
].flat();
/** The agents' libraries and the runtimes' startup code, as the guest has them. */
const LIBRARIES = fileURLToPath(new URL('../guest/libraries', import.meta.url));
const SYSTEM_DISK_MIB = 16;
/** The default size of a VM's writable disk. */
export const DISK_MIB = 4096;

/** The files that a guest boots from. The guest has the three disks in this order. */
export interface Image {
  kernel: string;
  initramfs: string;
  /** The read-only disk with Torpor's programs and libraries. */
  system: string;
  /** The read-only disk with the root file system. */
  root: string;
  /** The disk that takes the guest's changes to its root file system. */
  disk: string;
}

/** Returns a hash of the image's inputs, which changes whenever the image would. */
export async function imageRecipe(): Promise<string> {
  const sources = [...(await filesIn(INIT_SOURCES)), ...(await filesIn(RANDOM_SOURCES))];
  return digestOf(
    await debianRecipe(),
    DISK_MIB,
    RANDOM_FLAGS,
    await Promise.all(sources.map((file) => readFile(file, 'utf8'))),
    await readLibraries(),
  );
}

/** Whether the cache has the image's Debian files. Only building those needs a user namespace. */
export async function hasDebian(): Promise<boolean> {
  return existsSync(cachedFolder('debian', await debianRecipe()));
}

/** Returns the folder with the files that come from Debian's packages, and builds it first if need be. */
export async function ensureDebian(progress: (text: string) => void, signal: AbortSignal): Promise<string> {
  return cached('debian', await debianRecipe(), (folder, scratch) => {
    progress(`Downloading Debian ${SUITE} for the guest (once; about 150 MB)`);
    return buildDebian({ folder, scratch, progress, signal });
  });
}

/** Builds whatever is not in the cache yet. */
export async function ensureImage(progress: (text: string) => void, signal: AbortSignal): Promise<Image> {
  const debian = await ensureDebian(progress, signal);
  const guest = await cached('guest', await imageRecipe(), (folder, scratch) => {
    progress("Making the guest's init and system disk");
    return buildGuest(debian, folder, scratch);
  });
  return {
    kernel: join(debian, 'vmlinux'),
    root: join(debian, 'root.ext4'),
    disk: join(guest, 'disk.ext4'),
    initramfs: join(guest, 'initramfs'),
    system: join(guest, 'system.ext4'),
  };
}

/** Returns a root disk that has these Debian packages as well as the default ones. */
export async function ensureDebianRoot(
  packages: string[],
  progress: (text: string) => void,
  signal: AbortSignal,
): Promise<string> {
  const recipe = digestOf(await debianRecipe(), packages.toSorted());
  const built = await cached('root', recipe, (folder, scratch) =>
    buildDebianRoot(packages, { folder, scratch, progress, signal }),
  );
  return join(built, 'root.ext4');
}

/** Makes a VM's writable disk. Each of `files` is moved into the guest's "/", with its key as its name. */
export async function makeWritableDisk(
  disk: string,
  sizeMib: number,
  scratch: string,
  files: Record<string, string> = {},
): Promise<void> {
  // These are the upper and work folders of the overlay that init mounts. The first becomes the guest's "/".
  const tree = join(scratch, 'writable');
  for (const name of ['changes', 'work']) {
    await mkdir(join(tree, name), { recursive: true });
    await chmod(join(tree, name), 0o755);
  }
  for (const [name, file] of Object.entries(files)) await rename(file, join(tree, 'changes', name));
  await run('fakeroot', [...ext4Command(tree, disk, { journal: true }), `${sizeMib}M`]);
}

/** Measures the rate of this host's time stamp counter, by compiling the guest's init and running it on the host. */
export async function measureTscKhz(): Promise<number> {
  const output = await run(await compileInitOnce(), ['tsc']);
  return z.coerce.number().int().positive().parse(output);
}

async function buildGuest(debian: string, folder: string, scratch: string): Promise<void> {
  const init = await compileInitOnce();

  const initramfsTree = join(scratch, 'initramfs');
  await cp(join(debian, 'modules'), join(initramfsTree, 'modules'), { recursive: true });
  await copyFile(init, join(initramfsTree, 'init'));
  const input = (await readdir(initramfsTree, { recursive: true })).sort().join('\n');
  const cpioFlags = ['--create', '--quiet', '--format=newc', '--owner=0:0'];
  await run('cpio', [...cpioFlags, '-O', join(folder, 'initramfs')], { cwd: initramfsTree, input });

  const system = join(scratch, 'system');
  await cp(join(debian, 'runtime'), system, { recursive: true });
  for (const name of ['proc', 'sys']) await mkdir(join(system, name), { recursive: true });
  await copyFile(init, join(system, 'torpor/init'));
  await cp(LIBRARIES, join(system, 'torpor'), { recursive: true });
  const randomSources = await filesIn(RANDOM_SOURCES, /\.c$/);
  await run('gcc', [...RANDOM_FLAGS, '-o', join(system, 'torpor/random.so'), ...randomSources]);
  // init chooses what to do by the name that it is run under.
  for (const role of ['each', 'http', 'sh', 'files'])
    await symlink('../init', join(system, `torpor/bin/torpor-${role}`));
  const mke2fs = ext4Command(system, join(folder, 'system.ext4'), { journal: false });
  await run('fakeroot', [...mke2fs, `${SYSTEM_DISK_MIB}M`]);
  await makeWritableDisk(join(folder, 'disk.ext4'), DISK_MIB, scratch);
}

async function readLibraries(): Promise<string[]> {
  const names = (await readdir(LIBRARIES, { recursive: true })).filter((name) => name.includes('.')).sort();
  return Promise.all(names.map((name) => readFile(join(LIBRARIES, name), 'utf8')));
}

async function compileInitOnce(): Promise<string> {
  const sources = await filesIn(INIT_SOURCES, /\.c$/);
  const folder = await cached('init', await imageRecipe(), async (built) => {
    await run('gcc', ['-static', '-O2', '-s', '-o', join(built, 'init'), ...sources]);
  });
  return join(folder, 'init');
}

async function filesIn(folder: string, ending = /\.[ch]$/): Promise<string[]> {
  const names = (await readdir(folder, { recursive: true })).filter((name) => ending.test(name));
  return names.sort().map((name) => join(folder, name));
}
