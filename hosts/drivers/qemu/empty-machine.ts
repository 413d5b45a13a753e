import { link, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode, messageOf, TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import type { Firewall } from '../../network/firewall/ruleset.js';
import type { Layer } from '../../snapshots/extents/extents.js';
import { remove } from '../../snapshots/extents/files.js';
import type { Capture, EmptyMachine, Machine } from '../driver.js';
import { writeMachineInfo } from '../machine-folder.js';
import type { VmmProcess } from '../vmm-process.js';
import { FILE, type QemuInfo } from './files.js';
import { QemuMachine } from './machine.js';
import { loadPages } from './memory.js';
import { writeIndex } from './qcow2.js';
import { hasMapper, mapPages, prepareMapping } from './saved-pages.js';

/** A QEMU that has its template's files, and waits for a snapshot. */
export class EmptyQemu implements EmptyMachine {
  readonly #started: Promise<{ machine: QemuMachine; canMap: boolean }>;

  constructor(
    private readonly vmm: VmmProcess,
    private readonly info: QemuInfo,
  ) {
    this.#started = QemuMachine.attach(vmm, info).then(async (machine) => {
      await machine.awaitDevices();
      return { machine, canMap: await hasMapper(vmm) };
    });
    // The next call reports a failure.
    this.#started.catch(() => undefined);
  }

  isAlive(): Promise<boolean> {
    return this.vmm.process.isAlive();
  }

  async setNetwork(firewall: Firewall): Promise<void> {
    await (await this.#started).machine.setNetwork(firewall);
  }

  async load({ devices, memory, disk }: Capture): Promise<Machine> {
    const { vmm, info } = this;
    const adoptable: QemuInfo = { ...info, savedDisk: disk.extents };
    const loadMemory = async (): Promise<void> => {
      const listed = await prepareMapping(vmm.folder, memory);
      const { canMap } = await this.#started;
      if (canMap) await mapPages(vmm);
      await loadPages(vmm, memory, canMap ? listed : []);
    };
    const steps = [
      readFile(devices),
      this.#started,
      loadMemory(),
      this.#loadDisk(disk),
      writeMachineInfo(vmm.folder, FILE.info, adoptable),
    ] as const;
    try {
      const [state, { machine }] = await Promise.all(steps);
      await machine.loadDevices(state);
      return machine;
    } catch (error) {
      await vmm.kill();
      // No step may still be at work in the folder when it is removed.
      await Promise.allSettled(steps);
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

  async #loadDisk({ file, extents }: Layer): Promise<void> {
    if (extents.length === 0) return;
    const { folder } = this.vmm;
    await link(file, join(folder, FILE.savedDisk));
    await writeIndex(join(folder, FILE.savedIndex), this.info.shape.diskMib * MIB, extents);
    await (await this.#started).machine.addSavedDisk(extents);
  }
}
