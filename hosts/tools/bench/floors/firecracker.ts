// Firecracker alone. Its only serial port is the console, on its standard streams.
import { randomUUID } from 'node:crypto';
import { closeSync } from 'node:fs';
import { type IncomingMessage, request } from 'node:http';
import { Socket } from 'node:net';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { TorporError } from '../../../../schemas/errors.js';
import type { MachineSpec } from '../../../drivers/driver.js';
import { memoryOf } from '../../../drivers/firecracker/configuration.js';
import { pipe2 } from '../../../snapshots/extents/syscalls.js';
import { type FloorFiles, FloorMachine, type FloorVmm, Lines } from './vmm.js';

const O_CLOEXEC = 0o2000000;

type Call = (method: 'PUT' | 'PATCH', path: string, body: object) => Promise<void>;

export class BareFirecracker implements FloorVmm {
  readonly port = '/dev/ttyS0';

  constructor(
    private readonly program: string,
    private readonly spec: MachineSpec,
    private readonly kernelLine: string,
    private readonly signal: AbortSignal,
  ) {}

  async boot({ folder, kernel, initramfs, root }: FloorFiles): ReturnType<FloorVmm['boot']> {
    const { machine, call } = this.#start(folder);
    const line = `${this.kernelLine} reboot=k i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce`;
    await call('PUT', '/machine-config', { vcpu_count: 1, mem_size_mib: memoryOf(this.spec.shape).bootMib });
    await call('PUT', '/boot-source', { kernel_image_path: kernel, initrd_path: initramfs, boot_args: line });
    await call('PUT', '/drives/root', {
      drive_id: 'root',
      path_on_host: root,
      is_root_device: false,
      is_read_only: true,
    });
    await call('PUT', '/actions', { action_type: 'InstanceStart' });
    const save = async (): Promise<void> => {
      await call('PATCH', '/vm', { state: 'Paused' });
      await call('PUT', '/snapshot/create', { snapshot_path: 'devices', mem_file_path: 'memory' });
    };
    return { machine, save };
  }

  async restore({ folder }: FloorFiles, willPause = false): Promise<FloorMachine> {
    const { machine, call } = this.#start(folder);
    const memory = { backend_type: 'File', backend_path: 'memory' };
    await call('PUT', '/snapshot/load', {
      snapshot_path: 'devices',
      mem_backend: memory,
      track_dirty_pages: willPause,
      resume_vm: true,
    });
    machine.pause = async () => {
      await call('PATCH', '/vm', { state: 'Paused' });
      const files = { snapshot_path: 'paused', mem_file_path: `${randomUUID()}.diff` };
      await call('PUT', '/snapshot/create', { snapshot_type: 'Diff', ...files });
      await call('PATCH', '/vm', { state: 'Resumed' });
    };
    return machine;
  }

  #start(folder: string): { machine: FloorMachine; call: Call } {
    const name = `${randomUUID().slice(0, 8)}.sock`;
    const command = [this.program, '--api-sock', name, '--level', 'Error'];
    // Firecracker watches its standard input only if that is a real pipe. Node's "pipe" is a socket.
    const ends = new Int32Array(2);
    pipe2(ends, O_CLOEXEC);
    const [readEnd = -1, writeEnd] = ends;
    const machine = new FloorMachine(command, folder, this.signal, [readEnd, 'pipe', 'pipe']);
    closeSync(readEnd);
    const input = new Socket({ fd: writeEnd, readable: false });
    machine.process.once('close', () => input.destroy());
    machine.port = new Lines(machine.process.stdout as Readable, input);
    const call: Call = async (method, path, body) => {
      // The folder's own path may be too long for a socket's.
      const socket = await machine.connect(join(`/proc/${machine.process.pid ?? ''}/cwd`, name));
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        request({ method, path, createConnection: () => socket }, resolve)
          .on('error', reject)
          .end(JSON.stringify(body));
      });
      const answer = await text(response);
      socket.destroy();
      if (response.statusCode === 204) return;
      await machine.kill();
      throw new TorporError('internal', `The benchmark's Firecracker refused ${path}: ${answer}`);
    };
    return { machine, call };
  }
}
