// The folder that Firecracker works in, inside its machine's folder. Files there have the same relative names for all
// VMs. Under the jailer the folder is Firecracker's root, and Firecracker may put anything there. So the worker never
// opens a path in it: each file that both need has a second hard link outside.
import { chmod, chown, link, lstat, mkdir } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { cloneFile } from '../../snapshots/extents/bulk.js';
import { createSparse, remove } from '../../snapshots/extents/files.js';
import { inNamespace } from '../../network/namespace.js';
import { markOf } from '../vmm-process.js';
import { cgroupOf, claimCgroup, limitMemory } from './cgroup.js';
import { FILE, type FirecrackerInfo } from './files.js';

export interface Programs {
  firecracker: string;
  jailer: string | undefined;
}

export class Jail {
  readonly root: string;

  constructor(
    readonly folder: string,
    readonly info: FirecrackerInfo['jail'],
  ) {
    this.root = join(folder, info.root);
  }

  /** Creates the folder. With the jailer, it also claims a uid and creates that uid's cgroup on the host. */
  static async make(folder: string, { firecracker, jailer }: Programs, vcpus: number): Promise<Jail> {
    // The jailer expects the root at this path.
    const root = join('jail', basename(firecracker), markOf(folder), 'root');
    await mkdir(join(folder, root), { recursive: true });
    return new Jail(folder, { root, uid: jailer === undefined ? null : await claimCgroup(folder, vcpus) });
  }

  command({ firecracker, jailer }: Programs): string[] {
    const { uid } = this.info;
    const id = ['--id', markOf(this.folder)];
    const flags = ['--api-sock', FILE.api, '--level', 'Error'];
    if (jailer === undefined || uid === null) return inNamespace([firecracker, ...id, ...flags]);
    const command = [
      [jailer, ...id, '--exec-file', firecracker, '--uid', String(uid), '--gid', String(uid)],
      ['--chroot-base-dir', join(this.folder, 'jail')],
      ['--cgroup-version', '2', '--parent-cgroup', cgroupOf(uid), '--', ...flags],
    ];
    return inNamespace(command.flat(), uid);
  }

  async limitMemory(guestMib: number): Promise<void> {
    if (this.info.uid !== null) await limitMemory(this.info.uid, guestMib);
  }

  /** The path of the worker's own link to a file, outside the jail. */
  outside(name: string): string {
    return join(this.folder, name);
  }

  /** Call it only before Firecracker loads a guest. The file keeps its owner, so no VM can write to what others map. */
  async addReadOnly(file: string, name: string): Promise<void> {
    const inside = join(this.root, name);
    await link(file, inside).catch(async (error: unknown) => {
      if (!hasCode(error, 'EXDEV', 'EPERM')) throw error;
      await cloneFile(file, inside);
    });
    // The VM's uid must be able to read the file. The machine's folder, with mode 700, keeps other users away.
    if (this.info.uid !== null) await chmod(inside, 0o644);
  }

  /** Lets Firecracker write to a file of the machine's folder. */
  async addWritable(name: string): Promise<void> {
    const { uid } = this.info;
    if (uid !== null) await chown(this.outside(name), uid, uid);
    await link(this.outside(name), join(this.root, name));
  }

  async addEmptyWritable(name: string, bytes: number): Promise<void> {
    await this.removeFile(name);
    await createSparse(this.outside(name), bytes);
    await this.addWritable(name);
  }

  async removeFile(name: string): Promise<void> {
    await remove(join(this.root, name));
    await remove(this.outside(name));
  }

  /** Makes a socket that Firecracker listens on reachable from the machine's folder. */
  async linkSocket(name: string): Promise<void> {
    await link(join(this.root, name), this.outside(name));
    if (!(await lstat(this.outside(name))).isSocket())
      throw new TorporError('machine_failed', `Firecracker's ${name} is not a socket.`);
  }
}
