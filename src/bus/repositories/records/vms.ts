import { TorporError } from '../../../../schemas/errors.js';
import type { VmData, VmRecord } from '../../../../schemas/records/vm.js';
import { Table } from '../../storage/table.js';

/** The record of each VM, by its name. */
export class Vms extends Table<VmRecord> {
  /** The VM that has this name. A deleted VM is found, in the state `deleted`, until its name is used again. */
  async find(name: string): Promise<VmData | undefined> {
    return (await this.get(name))?.value.vm ?? undefined;
  }
}

export function unknownVm(name: string): TorporError {
  return new TorporError('not_found', `There is no VM named ${name}. Create it first, or check the name.`);
}
