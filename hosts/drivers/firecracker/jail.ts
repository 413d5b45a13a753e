// Firecracker works in a folder inside its machine's, where every file has the same relative name for all VMs.
// Under the jailer that folder is its root, and it may put anything there. So the worker never opens a path in
// it: each file that both need has a second hard link outside.
import { chmod, chown, link, lstat, mkdir } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { z } from 'zod';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { cloneFile } from '../../snapshots/extents/bulk.js';
import { createSparse, remove } from '../../snapshots/extents/files.js';
import { inNamespace } from '../../network/namespace.js';
import { markOf } from '../vmm-process.js';
import { cgroupOf, claimCgroup, limitMemory } from './cgroup.js';
import { FILE } from './configuration.js';

/** `root` is relative to the machine's folder. Without the jailer there is no `uid`. */
export const JailLayout = z.object({ root: z.string(), uid: z.int().nullable() });
type JailLayout = z.infer<typeof JailLayout>;

export interface Programs {
  firecracker: string;
  jailer: string | undefined;
}

export class Jail {
  readonly root: string;

  constructor(
    readonly folder: string,
    readonly layout: JailLayout,
  ) {
    this.root = join(folder, layout.root);
  }

  static async make(folder: string, { firecracker, jailer }: Programs, vcpus: number): Promise<Jail> {
    // This is where the jailer will look for it.
    const root = join('jail', basename(firecracker), markOf(folder), 'root');
    await mkdir(join(folder, root), { recursive: true });
    return new Jail(folder, { root, uid: jailer === undefined ? null : await claimCgroup(folder, vcpus) });
  }

  command({ firecracker, jailer }: Programs): string[] {
    const { uid } = this.layout;
    const id = ['--id', markOf(this.folder)];
    const flags = ['--api-sock', FILE.api, '--level', 'Error'];
    if (jailer === undefined || uid === null) return inNamespace([firecracker, ...id, ...flags]);
    return inNamespace(
      [
        ...[jailer, ...id, '--exec-file', firecracker, '--uid', String(uid), '--gid', String(uid)],
        ...['--chroot-base-dir', join(this.folder, 'jail')],
        ...['--cgroup-version', '2', '--parent-cgroup', cgroupOf(uid), '--', ...flags],
      ],
      uid,
    );
  }

  async limitMemory(guestMib: number): Promise<void> {
    if (this.layout.uid !== null) await limitMemory(this.layout.uid, guestMib);
  }

  /** The worker's own link to a file. */
  outside(name: string): string {
    return join(this.folder, name);
  }

  /** For Firecracker to read. It stays ours, so no VM can write to what others have mapped. Only before the start. */
  async lend(file: string, name: string): Promise<void> {
    const inside = join(this.root, name);
    await link(file, inside).catch(async (error: unknown) => {
      if (!hasCode(error, 'EXDEV', 'EPERM')) throw error;
      await cloneFile(file, inside);
    });
    // Its folder keeps other users out.
    if (this.layout.uid !== null) await chmod(inside, 0o644);
  }

  /** Lets Firecracker write to a file of the machine's folder. */
  async give(name: string): Promise<void> {
    const { uid } = this.layout;
    if (uid !== null) await chown(this.outside(name), uid, uid);
    await link(this.outside(name), join(this.root, name));
  }

  async giveEmpty(name: string, bytes: number): Promise<void> {
    await this.takeAway(name);
    await createSparse(this.outside(name), bytes);
    await this.give(name);
  }

  async takeAway(name: string): Promise<void> {
    await remove(join(this.root, name));
    await remove(this.outside(name));
  }

  /** Makes a socket that Firecracker listens on reachable from the machine's folder. */
  async takeSocket(name: string): Promise<void> {
    await link(join(this.root, name), this.outside(name));
    if (!(await lstat(this.outside(name))).isSocket())
      throw new TorporError('machine_failed', `Firecracker's ${name} is not a socket.`);
  }
}
