import { hasCode } from '../../schemas/errors.js';
import type { Snapshot, Torpor, Vm } from '../client/index.js';

/** Finds VMs and snapshots, whoever owns them. It lists the snapshots only once, so make a new one for each check. */
export class Lookups {
  #snapshots: Promise<Snapshot[]> | undefined;

  constructor(private readonly client: Pick<Torpor, 'get' | 'listSnapshots'>) {}

  async findSnapshot(snapshot: string): Promise<Snapshot | undefined> {
    this.#snapshots ??= this.client.listSnapshots();
    return (await this.#snapshots).find(({ name }) => name === snapshot);
  }

  /** A deleted VM is found too. */
  findVm(vm: string): Promise<Vm | undefined> {
    return this.client.get(vm).catch((error: unknown) => {
      if (!hasCode(error, 'not_found')) throw error;
      return undefined;
    });
  }
}

/** Whether the snapshot is in the VM's record: an automatic one (`earlier`), or a state that was replaced (`kept`). */
export function isOwnSnapshot({ earlier, kept }: Vm, snapshot: string): boolean {
  return [...earlier, ...kept].some(({ name }) => name === snapshot);
}
