import type { Stream } from '../../storage/stream.js';
import { subjects } from '../../streams/subjects.js';
import type { Vms } from './vms.js';

/**
 * An index of the VMs that each host owns, which saves a scan of every record. An entry is written before the claim
 * and removed after the release, so the index may name too many VMs but never too few.
 */
export class Owners {
  constructor(
    private readonly stream: Stream,
    private readonly vms: Vms,
  ) {}

  /** Returns the function that removes the entry. */
  async add(host: string, vm: string): Promise<() => Promise<void>> {
    const { bus } = this.stream;
    const { seq } = await bus.call(() => bus.js.publish(subjects.owner(host, vm)));
    return () => this.stream.delete(seq);
  }

  vmsOf(host: string): Promise<string[]> {
    return this.stream.subjectsUnder(subjects.owned(host));
  }

  /**
   * Removes the entry of a host that has stopped claiming. Returns false, and keeps the entry, if the VM's record names
   * that host or still could: the host's earlier claim can still arrive, and succeeds if there is no live owner.
   * It may rewrite the VM's record, unchanged.
   */
  async dropIfStale(host: string, vm: string, isGone: (host: string) => Promise<boolean>): Promise<boolean> {
    const entry = await this.stream.last(subjects.owner(host, vm));
    const found = await this.vms.get(vm);
    const owner = found?.value.owner;
    if (owner === host || (owner && (await isGone(owner)))) return false;
    if (!entry) return true;
    // Writing the same record again raises its revision, so that such a late claim fails.
    if (found && owner === null && (await this.vms.put(vm, found.value, found.revision)) === undefined)
      return false;
    await this.stream.delete(entry.position.seq);
    return true;
  }
}
