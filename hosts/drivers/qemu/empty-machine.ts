import { readFile } from 'node:fs/promises';
import { hasCode, messageOf, TorporError } from '../../../schemas/errors.js';
import type { NetworkSettings } from '../../network/uplink.js';
import { remove } from '../../snapshots/extents/files.js';
import type { EmptyMachine, Machine, SavedState } from '../driver.js';
import type { VmmProcess } from '../vmm-process.js';
import type { QemuInfo } from './files.js';
import { QemuMachine } from './machine.js';
import type { QemuSetup } from './probe.js';

/** A QEMU that has its template's files, and waits for a snapshot. */
export class EmptyQemu implements EmptyMachine {
  readonly #started: Promise<QemuMachine>;

  constructor(
    private readonly vmm: VmmProcess,
    info: QemuInfo,
    setup: QemuSetup,
  ) {
    this.#started = QemuMachine.attach(vmm, info, setup).then(async (machine) => {
      await machine.prepareLoad();
      return machine;
    });
    // The next call reports a failure.
    this.#started.catch(() => undefined);
  }

  isAlive(): Promise<boolean> {
    return this.vmm.process.isAlive();
  }

  async setNetwork(settings: NetworkSettings): Promise<void> {
    await (await this.#started).setNetwork(settings);
  }

  async load(saved: SavedState): Promise<Machine> {
    const { vmm } = this;
    try {
      const [machine, devices] = await Promise.all([this.#started, readFile(saved.devices)]);
      await machine.load(saved, devices);
      return machine;
    } catch (error) {
      await vmm.kill();
      await remove(vmm.folder);
      if (!hasCode(error, 'machine_failed')) throw error;
      throw new TorporError('machine_failed', `QEMU could not restore the VM: ${messageOf(error)}`, {
        cause: error,
      });
    }
  }

  async kill(): Promise<void> {
    await this.vmm.kill();
    await remove(this.vmm.folder);
  }
}
