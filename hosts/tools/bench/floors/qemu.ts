// QEMU alone. Its monitor is on its standard streams, and descriptor 3 is the guest's serial port.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { TorporError } from '../../../../schemas/errors.js';
import type { MachineSpec } from '../../../drivers/driver.js';
import { BARE_MACHINE, QEMU } from '../../../drivers/qemu/cpu.js';
import { type FloorFiles, FloorMachine, type FloorVmm, Lines } from './vmm.js';

export class BareQemu implements FloorVmm {
  readonly port = '/dev/vport*p1';

  constructor(
    private readonly spec: MachineSpec,
    private readonly kernelLine: string,
    private readonly signal: AbortSignal,
  ) {}

  async boot(files: FloorFiles): ReturnType<FloorVmm['boot']> {
    const kernel = [
      '-kernel',
      files.kernel,
      '-initrd',
      files.initramfs,
      '-append',
      `${this.kernelLine} reboot=t`,
    ];
    const { machine, execute } = this.#start(files, 'on', kernel);
    await execute('qmp_capabilities');
    await execute('cont');
    const save = async (): Promise<void> => {
      await execute('stop');
      await execute('xen-save-devices-state', { filename: 'devices', live: false });
    };
    return { machine, save };
  }

  async restore(files: FloorFiles): Promise<FloorMachine> {
    const { machine, execute } = this.#start(files, 'off', ['-incoming', 'fd:4']);
    (machine.process.stdio[4] as Duplex).end(await readFile(join(files.folder, 'devices')));
    await execute('qmp_capabilities');
    // If the state is still being loaded, QEMU continues as soon as it is.
    await execute('cont');
    machine.pause = async () => {
      await execute('stop');
      await execute('xen-save-devices-state', { filename: 'paused', live: false });
      await execute('cont');
    };
    return machine;
  }

  #start(
    { folder, root }: FloorFiles,
    share: 'on' | 'off',
    more: string[],
  ): { machine: FloorMachine; execute: (command: string, args?: object) => Promise<void> } {
    const { shape, platform } = this.spec;
    const disk = { 'node-name': 'root', driver: 'file', filename: root, 'read-only': true, locking: 'off' };
    const command = [
      [QEMU, ...BARE_MACHINE, '-no-reboot', '-M', 'microvm,memory-backend=ram', '-cpu', platform.cpu],
      [
        '-accel',
        platform.accelerator === 'tcg' ? 'tcg,tb-size=64' : platform.accelerator,
        '-m',
        `${shape.memoryMib}M`,
      ],
      ['-object', `memory-backend-file,id=ram,size=${shape.memoryMib}M,mem-path=memory,share=${share}`],
      ['-global', 'migration.send-configuration=off', '-qmp', 'stdio', '-serial', 'null'],
      ['-blockdev', JSON.stringify(disk), '-device', 'virtio-blk-device,drive=root'],
      ['-chardev', 'socket,id=port,fd=3', '-device', 'virtio-serial-device,max_ports=2'],
      ['-device', 'virtserialport,chardev=port,nr=1', ...more],
    ];
    const machine = new FloorMachine(command.flat(), folder, this.signal, Array<'pipe'>(5).fill('pipe'));
    const [input, output, , port] = machine.process.stdio as unknown as [Duplex, Duplex, Duplex, Duplex];
    machine.port = new Lines(port, port);
    const monitor = new Lines(output, input);
    const execute = async (name: string, args = {}): Promise<void> => {
      monitor.send(JSON.stringify({ execute: name, arguments: args }));
      const answer = await monitor.until(/^\{"(return|error)"/);
      if (answer.startsWith('{"error"'))
        throw new TorporError('internal', `The benchmark's QEMU said ${answer}`);
    };
    return { machine, execute };
  }
}
